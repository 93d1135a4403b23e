import { setTimeout } from "node:timers/promises";
import { CitrineError } from "../../../lib/common/errors.ts";
import type { HistoryEntry } from "../../../lib/model/info.ts";
import { type FullKey, toId } from "../../../lib/model/keys.ts";
import { DAY, MINUTE, SECOND } from "../../../lib/time/zone/civil.ts";
import { listRunningFires } from "../../connection/activity.ts";
import { withConnection, withReconnect } from "../../connection/connection.ts";
import { PAGE_SIZE } from "../../connection/pagination.ts";
import { findTargetOrFire, getCandidateKeys } from "../../connection/target.ts";
import type { Connection } from "../../connection/types.ts";
import type { TargetOptions } from "../../options.ts";
import { LocalTimeFormatter } from "../../output/format.ts";
import { LogPrinter } from "../../output/log-printer.ts";
import { printLines, printToStderr, printWarning, toJsonLine } from "../../output/output.ts";
import { Table } from "../../output/table.ts";
import { LogCursor } from "./log-cursor.ts";
import { parseTimeOption } from "./time-option.ts";

interface LogsOptions extends TargetOptions {
  at?: string;
  attempt?: number;
  follow?: boolean;
  list?: boolean;
  limit: number;
}

/** Has exactly one field. */
interface RunFilter {
  trigger?: FullKey;
  job?: FullKey;
  fire?: string;
}

interface Run {
  fireId: string;
  /** Undefined selects all attempts. */
  attempt: number | undefined;
}

interface Candidate extends Run {
  scheduledAt: Date;
  startedAt: Date;
}

/** Both bounds are inclusive. */
interface TimeWindow {
  from: number;
  to: number;
}

const POLL_INTERVAL_MS = 200;

export default async function showLogs(name: string, options: LogsOptions): Promise<void> {
  const timeFormatter = new LocalTimeFormatter();
  const window = options.at === undefined ? undefined : parseWindow(options.at, timeFormatter);
  const printer = new LogPrinter();
  const printStored = (connection: Connection, { fireId }: Run, cursor: LogCursor): Promise<boolean> =>
    cursor.readStored(connection, (chunks) =>
      options.json ? printLines(chunks.map((chunk) => toJsonLine({ fireId, ...chunk }))) : printer.printChunks(chunks),
    );

  const unfinished = await withConnection(options, "read", async (connection) => {
    const filter = await resolveFilter(connection, name, options);
    if (options.list) return void (await listLogs(connection, filter, window, options, timeFormatter));
    const run = await selectRun(connection, filter, window, options);
    if (!run) throw createNoRunError(name, options);
    const cursor = new LogCursor(run.fireId, run.attempt);
    const isComplete = await printStored(connection, run, cursor);
    if (!isComplete && options.follow) {
      if (!(await connection.isRunning()))
        printWarning("No scheduler is running. Waiting for one to continue the run.");
      return { run, cursor };
    }
    await printer.endLines();
    await explainMissingOutput(connection, run, isComplete, cursor.chunkCount);
    return undefined;
  });
  if (!unfinished) return;
  const { run, cursor } = unfinished;
  await withReconnect(options, async (connection) => {
    while (!(await printStored(connection, run, cursor))) {
      if (!connection.isLive) return undefined;
      await setTimeout(POLL_INTERVAL_MS);
    }
    await printer.endLines();
    await explainMissingOutput(connection, run, true, cursor.chunkCount);
    return true;
  });
}

/** A time stands for the whole day, minute or second that it names. */
function parseWindow(text: string, timeFormatter: LocalTimeFormatter): TimeWindow {
  const from = parseTimeOption(text, "--at", timeFormatter);
  const [, minutes, seconds, fraction] = /\d(:\d\d)(:\d\d)?([.,]\d)?/.exec(text) ?? [];
  if (minutes) return { from, to: from + (fraction ? 1 : seconds ? SECOND : MINUTE) - 1 };
  if (!/^\d{4}-\d\d-\d\d$/.test(text)) return { from, to: from };
  // A day has 23 or 25 hours when the offset changes.
  const nextDate = timeFormatter.formatDateTime(from + 1.5 * DAY).slice(0, 10);
  return { from, to: parseTimeOption(nextDate, "--at", timeFormatter) - 1 };
}

/** Logs outlive their trigger, job and fire, so a name that none of these has may still match logs. */
async function resolveFilter(connection: Connection, name: string, options: TargetOptions): Promise<RunFilter> {
  try {
    const target = await findTargetOrFire(connection, name, options);
    return target.kind === "fire" ? { fire: name } : { [target.kind]: target.key };
  } catch (error) {
    const { code } = error as CitrineError;
    if (code !== "NOT_FOUND" && code !== "INVALID_NAME") throw error;
    const keys = code === "NOT_FOUND" ? getCandidateKeys(name, options) : [];
    for (const filter of [{ fire: name }, ...keys.flatMap((key) => [{ job: key }, { trigger: key }])])
      if ((await connection.scheduler.listLogs({ ...filter, limit: 1 })).length > 0) return filter;
    throw error;
  }
}

async function selectRun(
  connection: Connection,
  filter: RunFilter,
  window: TimeWindow | undefined,
  { attempt, follow }: LogsOptions,
): Promise<Run | undefined> {
  if (filter.fire !== undefined && !window) return { fireId: filter.fire, attempt };
  const { scheduler } = connection;
  const matchesFilter = (fire: { id: string; trigger: FullKey; job: FullKey | undefined }): boolean => {
    const [expected, actual] = filter.job ? [filter.job, fire.job] : [filter.trigger, fire.trigger];
    return expected ? actual !== undefined && toId(actual) === toId(expected) : fire.id === filter.fire;
  };
  // Read in the order of a fire's states, so that a fire which advances meanwhile is not missed.
  const pending =
    follow && !window ? await scheduler.listFires({ state: "pending", job: filter.job, limit: PAGE_SIZE }) : undefined;
  const running = (await listRunningFires(scheduler)).filter(matchesFilter);
  const due = pending?.items.find((fire) => matchesFilter(fire) && Number(fire.dueAt) <= Date.now());
  // A run that wrote nothing has no log, and a log may outlive its history entry.
  const candidates = [
    ...running.map((fire) => ({ ...fire, fireId: fire.id })),
    ...(await scheduler.history({ ...filter, limit: PAGE_SIZE })).filter(({ outcome }) => outcome !== "skipped"),
    ...(await scheduler.listLogs({ ...filter, until: window?.to, limit: 1 })),
  ].filter((run): run is typeof run & Candidate => run.fireId !== undefined && run.startedAt !== undefined);
  candidates.sort((a, b) => Number(b.startedAt) - Number(a.startedAt));
  const live = follow ? (running.toSorted((a, b) => Number(b.startedAt) - Number(a.startedAt))[0] ?? due) : undefined;
  const run = window ? selectInWindow(candidates, window) : live ? { ...live, fireId: live.id } : candidates[0];
  return run && { fireId: run.fireId, attempt: attempt ?? run.attempt };
}

/** Prefers the occurrence at that time, however late it ran. `candidates` must have the latest start first. */
function selectInWindow(candidates: readonly Candidate[], { from, to }: TimeWindow): Candidate | undefined {
  const isWholeDay = to - from > MINUTE;
  return (
    candidates.find(({ scheduledAt }) => !isWholeDay && Number(scheduledAt) === from) ??
    candidates.find(({ scheduledAt }) => Number(scheduledAt) >= from && Number(scheduledAt) <= to) ??
    candidates.find(({ startedAt }) => Number(startedAt) <= to)
  );
}

function createNoRunError(name: string, { at }: LogsOptions): CitrineError {
  const message =
    at === undefined
      ? `No run of "${name}" is on record. Start one with citrine fire.`
      : `No run of "${name}" is on record at or before ${at}. Add --list, without --at, to see the retained logs.`;
  return new CitrineError("NOT_FOUND", message);
}

async function explainMissingOutput(
  { scheduler }: Connection,
  { fireId, attempt }: Run,
  isComplete: boolean,
  chunkCount: number,
): Promise<void> {
  if (!isComplete) return printToStderr(`Fire "${fireId}" has not finished. Add --follow to wait for its output.`);
  const isSelected = (entry: HistoryEntry): boolean => entry.attempt === (attempt ?? entry.attempt);
  const entries = (await scheduler.history({ fire: fireId })).filter(isSelected);
  const problem = entries.find(({ detail }) => detail?.logProblem)?.detail?.logProblem;
  if (problem) return printWarning(`The log of fire "${fireId}" is incomplete: ${problem}`);
  if (chunkCount > 0) return;
  const subject = attempt === undefined ? `Fire "${fireId}"` : `Attempt ${attempt} of fire "${fireId}"`;
  printToStderr(
    entries.some(({ detail }) => detail?.stdout ?? detail?.stderr)
      ? `${subject} has no retained log. citrine history --output shows the end of its output.`
      : `${subject} has no log: it wrote no output, or its log is no longer retained.`,
  );
}

async function listLogs(
  { scheduler }: Connection,
  filter: RunFilter,
  window: TimeWindow | undefined,
  { json, limit }: LogsOptions,
  timeFormatter: LocalTimeFormatter,
): Promise<void> {
  const logs = (await scheduler.listLogs({ ...filter, until: window?.to, limit })).reverse();
  if (json) return printLines(logs.map(toJsonLine));
  if (logs.length === 0) return printToStderr("No retained log matches.");
  const rows = logs.map(({ startedAt, attempt, fireId }) => [
    timeFormatter.formatDateTime(startedAt),
    String(attempt),
    fireId,
  ]);
  await printLines(new Table(["STARTED", "ATTEMPT", "FIRE"]).formatLines(rows));
}
