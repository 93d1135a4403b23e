import type { Duration } from "../time/zone/duration.ts";
import type { FullKey } from "./keys.ts";
import type { FireCause, SkipReason } from "./records.ts";

// biome-ignore lint/suspicious/noExplicitAny: a handler that does not type its data can read it freely
export type Untyped = any;

/** A fire that this one depends on or follows. */
export interface Dependency {
  readonly id: string;
  /** Always "succeeded", unless this fire follows `onFailure` or has `onDependencyFailure: "run"`. */
  readonly state: "succeeded" | "failed" | "cancelled";
  /** What its handler returned. */
  readonly result: Untyped;
}

/** One attempt at one occurrence, as its handler sees it. */
export interface Fire<Data = Untyped> {
  /** The same for every attempt and on every node, so it serves as an idempotency key. It may contain any printable text. */
  readonly id: string;
  /** For a job fired without a trigger, the job's key. */
  readonly trigger: FullKey;
  /** For a trigger that names only a handler, the trigger's key. */
  readonly job: FullKey;
  /** The time of the occurrence, however late the run is. */
  readonly scheduledAt: Date;
  /** The time of the trigger's previous occurrence. */
  readonly previousFireTime: Date | undefined;
  /** What created the fire. */
  readonly cause: FireCause;
  /** Counts from 1. */
  readonly attempt: number;
  /** The job's data, merged with saved data and then with the fire's or trigger's. Each attempt gets its own copy. */
  readonly data: Data;
  /** The job's `options`. */
  readonly options: Untyped;
  /** Aborts on a timeout, an interrupt, a replacement or a shutdown. Its reason is a `CitrineError`. */
  readonly signal: AbortSignal;
  /** In the order of `dependsOn` or `after`. For a chained job, the fire that it follows. */
  readonly dependencies: readonly Dependency[];
  /** Stores the JSON result of `run` before it returns. Later attempts of this fire get that result without calling `run`. */
  runStep<Result>(name: string, run: () => Result): Promise<Awaited<Result>>;
  /** Sleeps durably and frees the slot. The handler then runs again from its beginning, and passes the stored steps. */
  sleepStep(name: string, duration: Duration): Promise<void>;
  /** Merges `data` into the data of the job's later runs. It is stored with this attempt's outcome. */
  save(data: Partial<Data>): void;
  /** Publishes JSON of up to 64 KiB, which `getFire` returns as `progress` in any process. */
  setProgress(progress: unknown): void;
  /** Appends a line to this attempt's run log, formatted as by `console.log` and with secrets redacted. */
  log(...values: unknown[]): void;
  /** Merges `detail` into this attempt's history entry. */
  note(detail: Record<string, unknown>): void;
  /** Waits on the scheduler's clock, and rejects if the signal aborts. */
  sleep(duration: Duration): Promise<void>;
  /** When the handler returns, the fire becomes pending again. That uses no attempt and leaves no history. */
  postpone(duration: Duration, waitingFor?: string): void;
  /** When the handler returns, history says that the occurrence did not run. */
  skip(reason: SkipReason, message?: string): void;
}

/** A limit on the runs of a handler in one process, such as the size of a thread pool. */
export interface ProcessLimit {
  /** For `explain`, such as "worker threads". */
  readonly name: string;
  readonly max: number;
}

/** Throwing or rejecting fails the attempt. The return value is the fire's result. */
export type Handler<Data = Untyped> = ((fire: Fire<Data>) => unknown) & {
  /** Returns the limit for a job with these `options`. Runs for which it returns the same object share that limit. */
  getProcessLimit?(options: Untyped): ProcessLimit | undefined;
  /** Returns how long a run with these `options` may need to stop after an abort. The scheduler waits that much longer. */
  getAbortDelayMs?(options: Untyped): number;
};

/** Wraps every run. It returns the result, usually that of `next`. */
export type Middleware = (fire: Fire, next: () => Promise<unknown>) => unknown;

/** Handlers by the name that jobs and triggers refer to. */
export type Handlers = Record<string, Handler>;
