import { createHash } from "node:crypto";
import { setImmediate } from "node:timers/promises";
import { type HistoryRecord, type JobRecord, type Records, TABLES, type Table } from "../../../../lib/model/records.ts";
import type { Lane } from "../../../../lib/transitions/blocking/block-reason.ts";
import { getActiveState, getRemovedState } from "../../../../lib/transitions/blocking/trigger-state.ts";
import type { Tables } from "../../../memory/tables.ts";
import { FORMAT } from "../../io/errors.ts";
import { trailerOf } from "./chunks.ts";
import { ELEMENTS, type Element, HEADER, HISTORY, type StateHeader } from "./elements.ts";

/** Everything in a store. Records never change, so arrays of them are a snapshot. */
export interface State {
  readonly header: StateHeader;
  readonly tables: { readonly [T in Table]: readonly Records[T][] };
  /** Oldest first. */
  readonly history: readonly (HistoryRecord | undefined)[];
}

export function everyTable(recordsOf: <T extends Table>(table: T) => Records[T][]): State["tables"] {
  return Object.fromEntries(TABLES.map((table) => [table, recordsOf(table)])) as unknown as State["tables"];
}

export function capture(tables: Tables, header: StateHeader): State {
  return {
    header: { ...header, historySequence: tables.history.lastSequence },
    tables: everyTable((table) => tables.getAll(table)),
    history: tables.history.between(),
  };
}

/** About a millisecond's work. */
const CHUNK_LENGTH = 96 << 10;
const NOTICE = `<!-- Written by Citrine. Change it with the citrine command: edits are set aside, not obeyed.
     To check it, compare the last lines with: head -n -2 state.xml | sha256sum -->`;

function* section<R>(
  { section, tag, write }: Element<R>,
  records: readonly (R | undefined)[],
  stateOf?: (record: R) => string,
): Generator<string> {
  let text = `  <${section}>\n`;
  for (const record of records) {
    if (record) text += `    <${tag}${write(record, stateOf?.(record))}/>\n`;
    if (text.length < CHUNK_LENGTH) continue;
    yield text;
    text = "";
  }
  yield `${text}  </${section}>\n`;
}

/** Yields now and then, so that a million records do not hold the event loop. */
function* each<R>(records: readonly R[], visit: (record: R) => unknown): Generator<string> {
  for (const [place, record] of records.entries()) {
    visit(record);
    if (place % 10_000 === 9999) yield "";
  }
}

function* body({ header, tables, history }: State): Generator<string> {
  const jobs = new Map<string | undefined, JobRecord>();
  const busyJobs = new Set<string>();
  const busyTriggers = new Set<string>();
  yield* each(tables.jobs, (job) => jobs.set(job.id, job));
  yield* each(tables.fires, ({ node, job, trigger }) => {
    if (node !== undefined) (job === undefined ? busyTriggers : busyJobs).add(job ?? trigger);
  });
  const isRunning = ({ job, trigger }: Lane): boolean =>
    job === undefined ? busyTriggers.has(trigger) : busyJobs.has(job);

  yield `<?xml version="1.0" encoding="UTF-8"?>\n${NOTICE}\n<state version="${FORMAT}"${HEADER.write(header)}>\n`;
  yield* section(ELEMENTS.jobs, tables.jobs);
  yield* section(ELEMENTS.calendars, tables.calendars);
  yield* section(ELEMENTS.triggers, tables.triggers, (trigger) =>
    getActiveState(trigger, jobs.get(trigger.definition.job), tables.pauses, isRunning),
  );
  yield* section(ELEMENTS.removed, tables.removed, getRemovedState);
  for (const table of Object.keys(ELEMENTS) as Table[]) {
    if (["jobs", "calendars", "triggers", "removed"].includes(table) || tables[table].length === 0) continue;
    yield* section(ELEMENTS[table] as Element<Records[Table]>, tables[table]);
  }
  if (history.length > 0) yield* section(HISTORY, history);
}

/** The bytes of a state file, in pieces that each take a moment to make. */
export async function* writeState(state: State): AsyncGenerator<Buffer> {
  const hash = createHash("sha256");
  let unsent = "";
  for (const text of body(state)) {
    unsent += text;
    if (text === "") await setImmediate();
    if (unsent.length < CHUNK_LENGTH) continue;
    const bytes = Buffer.from(unsent);
    unsent = "";
    hash.update(bytes);
    yield bytes;
    await setImmediate();
  }
  yield Buffer.from(unsent + trailerOf(hash.update(unsent).digest("hex")));
}
