// Recognizes a config that has been read in the middle of a write, by comparing it with its previous content.

/**
 * Whether `content` ends, without a newline, in a strict prefix of a line of `previous`. A prefix of
 * `rm -r /srv/cache/old` may be a valid command, and must never run.
 */
export function endsInsideLine(content: string, previous: string): boolean {
  const lastLine = content.slice(content.lastIndexOf("\n") + 1).trimEnd();
  const matchingLines = lastLine === "" ? [] : previous.split("\n").filter((line) => line.startsWith(lastLine));
  return matchingLines.length > 0 && matchingLines.every((line) => line.trimEnd() !== lastLine);
}

/** The top-level keys whose entries may be valid, with another meaning, without their last lines. */
const SECTION_PATTERN = /^["']?(jobs|launches|calendars)["']?:/;
const ENTRY_KINDS = { jobs: "job", launches: "launch", calendars: "calendar" };
const TOP_LEVEL_LINE_PATTERN = /^[^\s#].*/gm;
const MAPPING_KEY_PATTERN = /^.*?:(?=\s|$)/;

export interface RestoredEntry {
  readonly kind: string;
  readonly name: string;
  /** The whole file, with the entry's previous lines. */
  readonly content: string;
}

/**
 * If the last entry of `content`, such as a job, has only lost its last lines, restores it from the first of
 * `previousContents` that declares it.
 */
export function restoreLastEntry(content: string, previousContents: readonly string[]): RestoredEntry | undefined {
  const sectionLine = [...content.matchAll(TOP_LEVEL_LINE_PATTERN)].at(-1);
  const section = sectionLine?.[0].match(SECTION_PATTERN)?.[1] as keyof typeof ENTRY_KINDS | undefined;
  if (!sectionLine || !section) return undefined;
  const entry = splitEntries(content.slice(sectionLine.index + sectionLine[0].length)).at(-1);
  if (entry === undefined) return undefined;
  const key = getLineKey(entry.slice(0, `${entry}\n`.indexOf("\n")));
  const previousEntry = previousContents
    .values()
    .flatMap((previous) => splitEntries(getSectionBody(previous, section)))
    .find((candidate) => candidate.startsWith(key));
  if (previousEntry === undefined || !hasLostLastLines(getCodeLines(entry), getCodeLines(previousEntry)))
    return undefined;
  const name = Buffer.from(key.slice(0, -1), "latin1").toString().trim();
  return { kind: ENTRY_KINDS[section], name, content: content.slice(0, -entry.length) + previousEntry };
}

function getSectionBody(content: string, section: string): string {
  const lines = [...content.matchAll(TOP_LEVEL_LINE_PATTERN)];
  const index = lines.findIndex(([line]) => line.match(SECTION_PATTERN)?.[1] === section);
  const line = lines[index];
  return line ? content.slice(line.index + line[0].length, lines[index + 1]?.index) : "";
}

/** An entry begins at each line that has the indentation of the first. */
function splitEntries(sectionBody: string): string[] {
  const indentation = sectionBody.match(/^( +)[^\s#]/m)?.[1];
  if (indentation === undefined) return [];
  return sectionBody.split(new RegExp(`^(?=${indentation}[^\\s#])`, "m")).slice(1);
}

const getCodeLines = (entry: string): string[] =>
  entry
    .split("\n")
    .map((line) => line.trimEnd())
    .filter((line) => !/^\s*(#|$)/.test(line));

/** Returns the line without its value. */
const getLineKey = (line = ""): string => line.match(MAPPING_KEY_PATTERN)?.[0] ?? line;

/** Allows for edits to the remaining lines. A last line that was replaced or moved up is not lost. */
function hasLostLastLines(lines: string[], previousLines: string[]): boolean {
  const lastKey = getLineKey(previousLines.at(-1));
  const countLastKey = (candidates: string[]): number =>
    candidates.filter((line) => getLineKey(line) === lastKey).length;
  if (countLastKey(lines) >= countLastKey(previousLines)) return false;

  /** Counts the consecutive lines that match backwards, from the end of `lines` and from `previousLines[index]`. */
  const countMatches = (index: number, normalize: (line: string) => string): number => {
    const maxCount = Math.min(lines.length, index + 1);
    let count = 0;
    while (count < maxCount && normalize(lines.at(-1 - count) ?? "") === normalize(previousLines[index - count] ?? ""))
      count++;
    return count;
  };
  // Identical lines outrank any number of lines that share only their keys.
  const scores = previousLines.map(
    (_, index) => countMatches(index, String) * (lines.length + 1) + countMatches(index, getLineKey),
  );
  const endScore = scores.at(-1) ?? 0;
  return scores.some((score) => score > endScore);
}
