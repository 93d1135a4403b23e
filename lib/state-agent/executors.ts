import { availableParallelism } from "node:os";
import { CitrineError } from "../common/errors.ts";
import { formatValue } from "../common/validation.ts";
import { Fifo } from "./fifo.ts";

/** Runs one action of one state agent. Never throws or rejects; returns a promise only for an async action. */
export type ActionTask = () => Promise<void> | undefined;

/** Decides when actions start. `execute` must call `task` once, or throw, which fails that action. */
export interface ActionExecutor {
  execute(task: ActionTask): unknown;
}

/** How long a pool starts actions before it yields to the event loop. */
const TIME_SLICE_MS = 2;

/** Starts actions in FIFO order, at most `slots` at a time. An async action occupies its slot until it settles. */
export class ActionPool implements ActionExecutor {
  readonly slots: number;
  readonly #queue = new Fifo<ActionTask>();
  #runningCount = 0;
  #isScheduled = false;
  #sliceDeadline: number | undefined;

  constructor(slots: number = Number.POSITIVE_INFINITY) {
    if (!(slots >= 1 && Math.floor(slots) === slots)) {
      throw new CitrineError("INVALID_ARGUMENT", `slots must be a positive integer; received ${formatValue(slots)}.`, {
        path: ["slots"],
      });
    }
    this.slots = slots;
  }

  execute(task: ActionTask): void {
    this.#queue.push(task);
    this.#scheduleTasks();
  }

  #scheduleTasks(): void {
    if (this.#isScheduled || this.#queue.size === 0) return;
    this.#isScheduled = true;
    void Promise.resolve().then(this.#startTasks);
  }

  readonly #startTasks = (): void => {
    while (this.#queue.size > 0 && this.#runningCount < this.slots) {
      if (this.#isSliceExpired()) return;
      const completion = this.#queue.shift()?.();
      if (completion) {
        this.#runningCount++;
        void completion.then(this.#releaseSlot);
      }
    }
    this.#isScheduled = false;
  };

  readonly #releaseSlot = (): void => {
    this.#runningCount--;
    this.#startTasks();
  };

  // Only an event loop iteration starts a new time slice, so promise chains cannot starve timers either.
  #isSliceExpired(): boolean {
    const now = performance.now();
    if (this.#sliceDeadline === undefined) {
      this.#sliceDeadline = now + TIME_SLICE_MS;
      setImmediate(this.#startNextSlice);
    }
    return now > this.#sliceDeadline;
  }

  readonly #startNextSlice = (): void => {
    this.#sliceDeadline = undefined;
    this.#startTasks();
  };
}

/** Has no slot limit, and is unaffected by `setSendOffExecutor`. */
export const unboundedPool = new ActionPool();

/**
 * For Citrine's own state agents. Its sends are accepted after `shutdownAgents()`, never wait for a user's action and
 * are never buffered. Its actions have no send buffer, so user code that they call behaves as it does elsewhere.
 */
export const internalExecutor = new ActionPool();

export const defaultExecutors: { send: ActionExecutor; sendOff: ActionExecutor } = {
  send: new ActionPool(availableParallelism() + 2),
  sendOff: unboundedPool,
};

export function validateExecutor(executor: ActionExecutor): ActionExecutor {
  if (typeof executor?.execute === "function") return executor;
  throw new CitrineError(
    "INVALID_ARGUMENT",
    `executor must have an execute(task) method; received ${formatValue(executor)}.`,
    { path: ["executor"] },
  );
}

function replaceDefaultExecutor(kind: keyof typeof defaultExecutors, executor: ActionExecutor): ActionExecutor {
  const previous = defaultExecutors[kind];
  defaultExecutors[kind] = validateExecutor(executor);
  return previous;
}

/** Replaces the executor of every later `send`, and returns the previous one. */
export function setSendExecutor(executor: ActionExecutor): ActionExecutor {
  return replaceDefaultExecutor("send", executor);
}

/** Replaces the executor of every later `sendOff`, and returns the previous one. */
export function setSendOffExecutor(executor: ActionExecutor): ActionExecutor {
  return replaceDefaultExecutor("sendOff", executor);
}
