import { availableParallelism } from "node:os";
import { isAbsolute } from "node:path";
import { pathToFileURL } from "node:url";
import { inspect } from "node:util";
import { type ResourceLimits, SHARE_ENV } from "node:worker_threads";
import { CitrineError } from "../common/errors.ts";
import type { ResolvedExport, WorkerCall } from "../threads/protocol.ts";
import { ThreadPool } from "../threads/thread-pool.ts";
import { type Clock, systemClock } from "../time/clock/clock.ts";
import { withTimeout } from "../time/clock/timeout.ts";
import { type Duration, parseDuration } from "../time/zone/duration.ts";
import { ActionPool } from "./executors.ts";

/** Identifies a function that a worker thread can import. */
export interface ModuleExport {
  /** An absolute path or a URL, such as `new URL("./resize.js", import.meta.url)`. */
  module: string | URL;
  /** Default: "default". */
  export?: string | undefined;
}

/** The options of `new WorkerExecutor`. */
export interface WorkerExecutorOptions {
  /** The maximum thread count. Default: twice the cores, and at least 8. Threads start on demand. */
  threads?: number;
  /** Terminates the thread of a state agent's action that takes longer. A job uses its own `timeout`. */
  timeout?: Duration;
  /** A thread that exceeds one of these limits crashes, which fails only its own task. */
  resourceLimits?: ResourceLimits;
  /** For tests. Default: the system clock. */
  clock?: Clock;
  /** @internal Makes later changes to `process.env` visible on the threads. */
  sharesEnvironment?: boolean;
}

export function resolveModuleExport({ module, export: name = "default" }: ModuleExport): ResolvedExport {
  if (typeof module === "string" && isAbsolute(module)) return { url: pathToFileURL(module).href, name };
  if (URL.canParse(String(module))) return { url: String(module), name };
  throw new CitrineError(
    "INVALID_ARGUMENT",
    `module must be an absolute path or a URL; received ${inspect(module)}. Use new URL("./name.js", import.meta.url).`,
    { path: ["module"] },
  );
}

/** Runs module exports on worker threads, one task per thread at a time. */
export class WorkerExecutor extends ActionPool implements AsyncDisposable {
  readonly #timeoutMs: number | undefined;
  readonly #clock: Clock;
  readonly #pool: ThreadPool;

  constructor(options: WorkerExecutorOptions = {}) {
    const { threads, timeout, resourceLimits, sharesEnvironment, clock = systemClock } = options;
    // More threads than cores, so that a few long tasks do not delay a short one.
    super(threads ?? Math.max(8, 2 * availableParallelism()));
    this.#timeoutMs = timeout === undefined ? undefined : parseDuration(timeout, ["timeout"]);
    this.#clock = clock;
    this.#pool = new ThreadPool(this.slots, { resourceLimits, env: sharesEnvironment ? SHARE_ENV : undefined });
  }

  /** @internal */
  createAction(target: ModuleExport): (...args: unknown[]) => Promise<unknown> {
    if (typeof target !== "object" || target === null) {
      throw new CitrineError(
        "INVALID_ARGUMENT",
        `action must be { module, export } for a WorkerExecutor; received ${inspect(target)}.`,
        { path: ["action"] },
      );
    }
    const resolved = resolveModuleExport(target);
    return async (...args) => {
      const controller = new AbortController();
      const task = this.run({ ...resolved, args }, controller.signal);
      const abortTask = (): Promise<unknown> => {
        controller.abort(
          new CitrineError("TIMEOUT", `The action "${resolved.name}" timed out after ${this.#timeoutMs} ms.`),
        );
        return task;
      };
      return withTimeout(task, this.#timeoutMs, abortTask, this.#clock);
    };
  }

  /** @internal Aborting `signal` terminates the thread. */
  run(call: WorkerCall, signal: AbortSignal): Promise<unknown> {
    return this.#pool.run(call, signal);
  }

  /** Terminates every thread, which fails the running tasks. Idle threads never keep the process alive. */
  close(): Promise<void> {
    return this.#pool.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
