// A log is JSON Lines: a `LogHeader`, then `LogLine`s. Its id contains all that listings and retention select by.
import { hash } from "node:crypto";
import { memoize } from "../common/memoize.ts";
import type { FireRecord } from "../model/records.ts";

export const LOG_STREAMS = ["stdout", "stderr", "log"] as const;
/** `log` is the stream of `fire.log`. */
export type LogStream = (typeof LOG_STREAMS)[number];

export interface LogHeader {
  readonly fire: string;
  readonly trigger: string;
  readonly job: string | undefined;
  readonly scheduledAt: number;
}

export interface LogLine {
  readonly at: number;
  readonly stream: LogStream;
  /** The UTF-8 bytes of all earlier output, including omitted output. It reveals gaps and repeated appends. */
  readonly offset: number;
  readonly text: string;
}

export interface ParsedLogId {
  readonly id: string;
  readonly attempt: number;
  /** Distinguishes the runs of an attempt that was postponed or suspended. */
  readonly startedAt: number;
  readonly triggerHash: string;
  readonly jobHash: string;
  /** Retention deletes the logs of the owner that uses the most storage first. */
  readonly ownerHash: string;
}

const KEY_HASH_LENGTH = 8;

export const hashFireId = (id: string): string => hash("sha256", id).slice(0, 24);
export const hashKey = memoize(1000, (id: string): string => hash("sha256", id).slice(0, KEY_HASH_LENGTH));

/** `fire` must be running. */
export function createLogId({ id, attempt, startedAt, trigger, job, retentionKey, handler }: FireRecord): string {
  const keyHashes = [trigger, job ?? "", retentionKey ?? job ?? handler].map((key) => hashKey(key));
  return [hashFireId(id), attempt, startedAt, ...keyHashes].join("_");
}

/** Returns what retention needs of `parseLogId`, several times faster, since each pruning reads every id. */
export function parseRetentionFields(id: string): Pick<ParsedLogId, "id" | "startedAt" | "ownerHash"> {
  const start = id.indexOf("_", id.indexOf("_") + 1) + 1;
  return { id, startedAt: Number(id.slice(start, id.indexOf("_", start))), ownerHash: id.slice(-KEY_HASH_LENGTH) };
}

export function parseLogId(id: string): ParsedLogId {
  const [, attempt, startedAt, triggerHash = "", jobHash = "", ownerHash = ""] = id.split("_");
  return { id, attempt: Number(attempt), startedAt: Number(startedAt), triggerHash, jobHash, ownerHash };
}

/** Skips what a failed append or a power cut has left incomplete. */
export function* parseJsonLines(lines: string): Generator<Partial<LogHeader & LogLine>> {
  for (const line of lines.split("\n")) {
    if (line === "") continue;
    try {
      yield Object(JSON.parse(line));
    } catch {}
  }
}
