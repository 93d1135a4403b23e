import { createInputError, formatValue } from "../common/validation.ts";
import { type FullKey, toKey } from "../model/keys.ts";
import type { RunLogStore, SegmentPosition } from "../store/run-log-store.ts";
import { hashFireId, hashKey, type LogStream, type ParsedLogId, parseJsonLines, parseLogId } from "./format.ts";

/** The log of one attempt. An attempt that was postponed or suspended has one for each of its starts. */
export interface RunLogInfo {
  fireId: string;
  attempt: number;
  trigger: FullKey;
  job: FullKey | undefined;
  scheduledAt: Date;
  startedAt: Date;
}

/** A piece of output. It need not be a whole line. */
export interface LogChunk {
  attempt: number;
  at: Date;
  stream: LogStream;
  text: string;
  /** How much output directly before this chunk was not retained. */
  omittedBytes: number;
}

/** The result of `readLog`. */
export interface LogPage {
  chunks: LogChunk[];
  /** Pass it as `after` to continue. It is always set, since a running fire may write more. */
  next: string;
  /** No more output will follow. */
  isComplete: boolean;
}

export interface LogQuery {
  readonly fire?: string | undefined;
  readonly trigger?: string | undefined;
  readonly job?: string | undefined;
  /** Inclusive upper bound of `startedAt`. */
  readonly until?: number | undefined;
  readonly limit: number;
}

/** A position among the logs of one fire. */
export interface LogCursor extends SegmentPosition {
  readonly attempt: number;
  readonly startedAt: number;
  readonly outputOffset: number;
}

/** Larger than any line: JSON escapes a character as at most six bytes. */
const PAGE_BYTES = 512 * 1024;
const MAX_HEADER_BYTES = 16 * 1024;
const START_POSITION = { segment: 0, offset: 0, outputOffset: 0 };

export function parseCursor(cursor = "0.0.0.0.0"): LogCursor {
  if (typeof cursor !== "string" || !/^\d{1,9}\.-?\d{1,15}\.\d{1,9}(\.\d{1,15}){2}$/.test(cursor))
    throw createInputError(["after"], `after must be the next of an earlier page; received ${formatValue(cursor)}.`);
  const [attempt = 0, startedAt = 0, segment = 0, offset = 0, outputOffset = 0] = cursor.split(".").map(Number);
  return { attempt, startedAt, segment, offset, outputOffset };
}

const formatCursor = ({ attempt, startedAt, segment, offset, outputOffset }: LogCursor): string =>
  [attempt, startedAt, segment, offset, outputOffset].join(".");

const compareStarts = (a: ParsedLogId | LogCursor, b: ParsedLogId | LogCursor): number =>
  a.attempt - b.attempt || a.startedAt - b.startedAt;

/** Returns the latest start first. */
export async function listLogs(store: RunLogStore, query: LogQuery): Promise<RunLogInfo[]> {
  const { until = Infinity, limit } = query;
  const [triggerHash, jobHash] = [query.trigger, query.job].map((id) => id && hashKey(id));
  const matches = (await store.listIds(query.fire === undefined ? "" : hashFireId(query.fire)))
    .map(parseLogId)
    .filter((log) => log.startedAt <= until)
    .filter((log) => (triggerHash ?? log.triggerHash) === log.triggerHash && (jobHash ?? log.jobHash) === log.jobHash)
    .sort((a, b) => b.startedAt - a.startedAt || b.attempt - a.attempt);
  const infos: RunLogInfo[] = [];
  for (const { id, attempt, startedAt } of matches) {
    const lines = (await store.read(id, START_POSITION, MAX_HEADER_BYTES))?.lines ?? "";
    const { fire, trigger, job, scheduledAt = 0 } = parseJsonLines(lines).next().value ?? {};
    // The log may just have been deleted, and two keys may have the same hash.
    if (!fire || !trigger || (query.trigger ?? trigger) !== trigger || (query.job ?? job) !== job) continue;
    infos.push({
      fireId: fire,
      attempt,
      trigger: toKey(trigger),
      job: job === undefined ? undefined : toKey(job),
      scheduledAt: new Date(scheduledAt),
      startedAt: new Date(startedAt),
    });
    if (infos.length === limit) break;
  }
  return infos;
}

/** Reads one page of a fire's output. `isComplete` says only that the page reaches the end of what is stored. */
export async function readLog(
  store: RunLogStore,
  fire: string,
  attempt: number | undefined,
  after: LogCursor,
): Promise<LogPage> {
  // Listed before they are read, so that a log which has a successor is already complete.
  const logs = (await store.listIds(hashFireId(fire)))
    .map(parseLogId)
    .filter((log) => (attempt ?? log.attempt) === log.attempt && compareStarts(log, after) >= 0)
    .sort(compareStarts);
  const chunks: LogChunk[] = [];
  let cursor = after;
  let readLength = 0;
  for (const log of logs) {
    if (compareStarts(log, cursor) > 0) cursor = { attempt: log.attempt, startedAt: log.startedAt, ...START_POSITION };
    for (;;) {
      if (readLength >= PAGE_BYTES / 2 && chunks.length > 0)
        return { chunks, next: formatCursor(cursor), isComplete: false };
      const stored = await store.read(log.id, cursor, PAGE_BYTES);
      if (!stored) break;
      readLength += stored.lines.length;
      let { outputOffset } = cursor;
      for (const { at, stream, offset, text } of parseJsonLines(stored.lines)) {
        // An append that failed may have been stored anyway, and then appears twice.
        if (at === undefined || !stream || typeof text !== "string" || offset === undefined || offset < outputOffset)
          continue;
        chunks.push({ attempt: log.attempt, at: new Date(at), stream, text, omittedBytes: offset - outputOffset });
        outputOffset = offset + Buffer.byteLength(text);
      }
      cursor = { ...cursor, ...stored.next, outputOffset };
    }
  }
  return { chunks, next: formatCursor(cursor), isComplete: true };
}
