import { setTimeout } from "node:timers/promises";
import type { HistoryFilter } from "../../../lib/client/operations/history.ts";
import { CitrineError } from "../../../lib/common/errors.ts";
import type { HistoryEntry } from "../../../lib/model/info.ts";
import type { Outcome } from "../../../lib/model/records.ts";
import { withConnection, withReconnect } from "../../connection/connection.ts";
import { PAGE_SIZE } from "../../connection/pagination.ts";
import { findTarget } from "../../connection/target.ts";
import type { Connection } from "../../connection/types.ts";
import type { TargetOptions } from "../../options.ts";
import { formatElapsed, formatName, LocalTimeFormatter } from "../../output/format.ts";
import { escapeMultiline, printLines, printToStderr, toJsonLine } from "../../output/output.ts";
import { Table } from "../../output/table.ts";
import { parseTimeOption } from "./time-option.ts";

interface HistoryOptions extends TargetOptions {
  fire?: string;
  failed?: boolean;
  skipped?: boolean;
  since?: string;
  until?: string;
  limit: number;
  output?: boolean;
  follow?: boolean;
}

const POLL_INTERVAL_MS = 500;

export default async function showHistory(name: string | undefined, options: HistoryOptions): Promise<void> {
  const timeFormatter = new LocalTimeFormatter();
  const filter = parseFilter(options, timeFormatter);
  const { query, entries } = await withConnection(options, "read", async (connection) => {
    const target = name === undefined ? undefined : await findTarget(connection, name, options);
    const query = { ...filter, ...(target && { [target.kind]: target.key }) };
    return { query, entries: await readLatestEntries(connection, query, options.limit) };
  });
  const formatEntries = options.json
    ? (batch: HistoryEntry[]) => batch.map(toJsonLine)
    : createTableFormatter(options, timeFormatter);
  await printLines(formatEntries(entries));
  if (options.follow) await followHistory(options, { ...query, after: entries.at(-1)?.sequence ?? 0 }, formatEntries);
  else if (entries.length === 0 && !options.json) printToStderr("No history entries match.");
}

function parseFilter(
  { fire, failed, skipped, since, until }: HistoryOptions,
  timeFormatter: LocalTimeFormatter,
): HistoryFilter {
  const outcomes: Outcome[] = failed ? ["failed", "timed-out", "interrupted"] : [];
  if (skipped) outcomes.push("skipped");
  const range = {
    since: since === undefined ? since : new Date(parseTimeOption(since, "--since", timeFormatter)),
    until: until === undefined ? until : new Date(parseTimeOption(until, "--until", timeFormatter)),
  };
  if (Number(range.since) > Number(range.until))
    throw new CitrineError("INVALID_OPTION", `--since ${since} is later than --until ${until}. Swap them.`);
  return { fire, outcomes: outcomes.length > 0 ? outcomes : undefined, ...range };
}

/** Returns the latest `count` entries, oldest first. */
async function readLatestEntries(
  { scheduler }: Connection,
  query: HistoryFilter,
  count: number,
): Promise<HistoryEntry[]> {
  const entries: HistoryEntry[] = [];
  while (entries.length < count) {
    const limit = Math.min(count - entries.length, PAGE_SIZE);
    const page = await scheduler.history({ ...query, before: entries.at(-1)?.sequence, limit });
    entries.push(...page);
    if (page.length < limit) break;
  }
  return entries.reverse();
}

/** Prints new entries until the process is terminated, and reconnects when the scheduler restarts. */
async function followHistory(
  options: HistoryOptions,
  query: HistoryFilter & { after: number },
  formatEntries: (batch: HistoryEntry[]) => Iterable<string>,
): Promise<never> {
  let { after } = query;
  return withReconnect<never>(options, async ({ scheduler, isLive }) => {
    for (;;) {
      const batch = (await scheduler.history({ ...query, after, limit: PAGE_SIZE })).reverse();
      after = batch.at(-1)?.sequence ?? after;
      await printLines(formatEntries(batch));
      if (batch.length === PAGE_SIZE) continue;
      if (!isLive) return undefined;
      await setTimeout(POLL_INTERVAL_MS);
    }
  });
}

function createTableFormatter(
  { output }: HistoryOptions,
  timeFormatter: LocalTimeFormatter,
): (batch: HistoryEntry[]) => Iterable<string> {
  const table = new Table(["ENDED", "NAME", "OUTCOME", "DURATION", "DETAIL"], "OUTCOME");
  let hasHeading = false;
  return function* (batch) {
    const rows = batch.map((entry) => [
      timeFormatter.formatDateTime(entry.at),
      formatName(entry.trigger),
      entry.outcome,
      entry.duration === undefined ? "-" : formatElapsed(entry.duration),
      formatDetail(entry, timeFormatter),
    ]);
    for (const row of rows) table.fitRow(row);
    for (const [index, row] of rows.entries()) {
      if (!hasHeading) yield table.formatHeading();
      hasHeading = true;
      yield table.formatRow(row);
      if (output) yield* formatOutput(batch[index] as HistoryEntry);
    }
  };
}

function formatDetail(entry: HistoryEntry, timeFormatter: LocalTimeFormatter): string {
  const { attempt = 1, reason, scheduledAt, count, more, until, error, message, detail } = entry;
  const first = timeFormatter.formatShort(scheduledAt);
  const range = until
    ? `${more ? "over " : ""}${count} from ${first} to ${timeFormatter.formatShort(until)}`
    : `due ${first}`;
  const parts = [
    typeof detail?.sentTo === "string" && `sent to ${detail.sentTo}`,
    attempt > 1 && `attempt ${attempt}`,
    reason && (count === 0 ? reason : `${reason}, ${range}`),
    (error ?? message)?.split("\n")[0],
  ];
  return parts.filter(Boolean).join(": ");
}

function* formatOutput({ detail = {} }: HistoryEntry): Generator<string> {
  for (const [name, value] of Object.entries(detail)) {
    const text = typeof value === "string" ? value.trimEnd() : JSON.stringify(value);
    for (const line of text.split("\n")) yield escapeMultiline(`    ${name} | ${line}`);
  }
}
