import { AsyncResource } from "node:async_hooks";
import { CitrineError, getErrorMessage } from "../common/errors.ts";
import { formatValue } from "../common/validation.ts";
import { type Clock, systemClock } from "../time/clock/clock.ts";
import { withTimeout } from "../time/clock/timeout.ts";
import { type Duration, parseDuration } from "../time/zone/duration.ts";
import {
  type ActionExecutor,
  ActionPool,
  type ActionTask,
  defaultExecutors,
  internalExecutor,
  unboundedPool,
  validateExecutor,
} from "./executors.ts";
import { Fifo } from "./fifo.ts";
import { assertNotBuffering, type BufferedSend, getCurrentBuffer, runWithBuffer, SendBuffer } from "./send-buffer.ts";
import { actionTracker } from "./shutdown.ts";
import { type ModuleExport, WorkerExecutor } from "./worker-executor.ts";

/** Returns the state agent's next value. */
export type StateAction<T, A extends unknown[] = []> = (value: T, ...args: A) => T | PromiseLike<T>;
/** Rejects a value by throwing or by returning a falsy value. It cannot be async. */
export type StateValidator<T> = (value: T) => unknown;
/** Called after each update of a state agent's value. */
export type StateWatch<T, K = unknown> = (key: K, agent: StateAgent<T>, previous: T, value: T) => unknown;
/** Called when an action throws or its result fails validation. */
export type StateErrorHandler<T> = (agent: StateAgent<T>, error: unknown) => unknown;
/** After an error, `fail` rejects sends until a restart, and `continue` runs the next action. */
export type StateErrorMode = "fail" | "continue";

/** The options of `new StateAgent`. */
export interface StateAgentOptions<T> {
  /** Checks the initial value and each new one, synchronously. Returning false or throwing rejects the value. */
  validator?: StateValidator<T>;
  /** Called when an action fails, before `errorMode` applies. */
  errorHandler?: StateErrorHandler<T>;
  /** By default "fail", or "continue" when an `errorHandler` is given. */
  errorMode?: StateErrorMode;
  /** An object for the caller's own use. */
  meta?: Record<string, unknown>;
}

type AnyAction<T> = (value: T, ...args: never) => T | PromiseLike<T>;

/** A queued action, with the sender's async context. */
class Send<T> extends AsyncResource {
  declare readonly executor: ActionExecutor;
  declare action: AnyAction<T>;
  declare readonly args: unknown[] | undefined;

  constructor(executor: ActionExecutor, action: AnyAction<T>, args: unknown[] | undefined) {
    super("StateAgent");
    this.executor = executor;
    this.action = action;
    this.args = args;
  }

  /** Whether `actionTracker` counts this send, so that a shutdown rejects it or waits for it. */
  get isTracked(): boolean {
    return this.executor !== internalExecutor;
  }
}

/** The no-op action that `settled()` enqueues to detect that all earlier actions have run. */
class Barrier<T> extends Send<T> {
  readonly resolve: () => void;
  readonly reject: (error: unknown) => void;

  constructor(resolve: () => void, reject: (error: unknown) => void) {
    super(unboundedPool, (value) => value, undefined);
    this.resolve = resolve;
    this.reject = reject;
  }

  override get isTracked(): boolean {
    return false;
  }
}

function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof value === "object" && typeof (value as PromiseLike<unknown> | null)?.then === "function";
}

function validateFunction<F>(parameterName: string, value: F): F {
  if (typeof value === "function") return value;
  throw new CitrineError("INVALID_ARGUMENT", `${parameterName} must be a function; received ${formatValue(value)}.`, {
    path: [parameterName],
  });
}

function ignoreRejection(result: unknown): void {
  if (isThenable(result)) result.then(undefined, () => {});
}

function runValidator<T>(validator: StateValidator<T> | undefined, value: T): void {
  if (!validator) return;
  const isValid = validator(value);
  if (!isValid) throw new CitrineError("INVALID_STATE", "Invalid reference state: the validator rejected the value.");
  if (isThenable(isValid)) {
    ignoreRejection(isValid);
    throw new CitrineError("INVALID_ARGUMENT", "validator must not be async. Do async validation in the action.", {
      path: ["validator"],
    });
  }
}

/** Holds a value that only its actions change. They run one at a time, in order, and never synchronously. */
export class StateAgent<T> {
  meta: Record<string, unknown>;
  #value: T;
  #error: unknown;
  #validator: StateValidator<T> | undefined;
  #errorHandler: StateErrorHandler<T> | undefined;
  #errorMode: StateErrorMode = "fail";
  /** Copy-on-write, so that a watch can add and remove watches. */
  #watches: ReadonlyMap<unknown, StateWatch<T, never>> | undefined;
  #barriers: Set<Barrier<T>> | undefined;
  readonly #queue = new Fifo<Send<T>>();
  #trackedQueueSize = 0;
  /** The send that has been submitted to its executor or is running. */
  #currentSend: Send<T> | undefined;
  #sendBuffer: SendBuffer | undefined;

  constructor(value: T, options: StateAgentOptions<T> = {}) {
    this.#value = value;
    this.meta = options.meta ?? {};
    this.validator = options.validator;
    this.errorHandler = options.errorHandler;
    this.errorMode = options.errorMode ?? (options.errorHandler ? "continue" : "fail");
  }

  get value(): T {
    return this.#value;
  }

  /** The error that failed this state agent, or undefined while it is healthy. */
  get error(): unknown {
    return this.#error;
  }

  get validator(): StateValidator<T> | undefined {
    return this.#validator;
  }

  /** Throws, and keeps the old validator, if the new one rejects the current value. */
  set validator(validator: StateValidator<T> | undefined | null) {
    if (validator != null) runValidator(validateFunction("validator", validator), this.#value);
    this.#validator = validator ?? undefined;
  }

  get errorHandler(): StateErrorHandler<T> | undefined {
    return this.#errorHandler;
  }

  set errorHandler(handler: StateErrorHandler<T> | undefined | null) {
    this.#errorHandler = handler == null ? undefined : validateFunction("errorHandler", handler);
  }

  get errorMode(): StateErrorMode {
    return this.#errorMode;
  }

  set errorMode(mode: StateErrorMode) {
    if (mode !== "fail" && mode !== "continue") {
      throw new CitrineError(
        "INVALID_ARGUMENT",
        `errorMode must be "fail" or "continue"; received ${formatValue(mode)}.`,
        {
          path: ["errorMode"],
        },
      );
    }
    this.#errorMode = mode;
  }

  /** Queues a short action, on a pool of cores + 2 slots. */
  send<A extends unknown[]>(action: StateAction<T, A>, ...args: A): this {
    return this.#sendAction(defaultExecutors.send, action, args);
  }

  /** Queues an action that may wait for a long time, on an unbounded pool. */
  sendOff<A extends unknown[]>(action: StateAction<T, A>, ...args: A): this {
    return this.#sendAction(defaultExecutors.sendOff, action, args);
  }

  sendVia<A extends unknown[]>(executor: ActionExecutor, action: StateAction<T, A>, ...args: A): this;
  /** Queues an action that runs on a worker thread. The value, the arguments and the result are copied. */
  sendVia(executor: WorkerExecutor, action: ModuleExport, ...args: unknown[]): this;
  sendVia(executor: ActionExecutor, action: AnyAction<T> | ModuleExport, ...args: unknown[]): this {
    const runnable = executor instanceof WorkerExecutor ? executor.createAction(action as ModuleExport) : action;
    return this.#sendAction(validateExecutor(executor), runnable as AnyAction<T>, args);
  }

  /** Sets the value of a failed state agent and resumes its queue. Watches are not called. */
  restart(value: T, options: { clearActions?: boolean } = {}): T {
    if (this.#error === undefined) {
      throw new CitrineError("STATE_AGENT_HEALTHY", "State agent does not need a restart: it has not failed.");
    }
    runValidator(this.#validator, value);
    this.#value = value;
    this.#error = undefined;
    actionTracker.addBlockedCount(-this.#trackedQueueSize);
    if (options.clearActions) while (this.#queue.size > 0) if (this.#dequeue()?.isTracked) actionTracker.untrackSend();
    this.#submitNext();
    return value;
  }

  /**
   * Calls `watch` after every successful action, and awaits it if it is async. Replaces any watch with the same `key`.
   */
  addWatch<K>(key: K, watch: StateWatch<T, K>): this {
    this.#watches = new Map(this.#watches).set(key, validateFunction("watch", watch));
    return this;
  }

  removeWatch(key: unknown): this {
    const watches = new Map(this.#watches);
    watches.delete(key);
    this.#watches = watches.size > 0 ? watches : undefined;
    return this;
  }

  /**
   * Resolves to true when the actions sent so far have run, or to false after `timeout`. Rejects if the agent fails.
   */
  async settled(timeout?: Duration, clock: Clock = systemClock): Promise<boolean> {
    assertNotBuffering("settled()");
    const timeoutMs = timeout === undefined ? undefined : parseDuration(timeout, ["timeout"]);
    return withTimeout(this.#enqueueBarrier(), timeoutMs, () => false, clock);
  }

  #enqueueBarrier(): Promise<boolean> {
    return new Promise((resolve, reject) => {
      if (this.#error !== undefined) throw this.#createFailedError();
      const barrier = new Barrier<T>(() => resolve(true), reject);
      this.#barriers ??= new Set();
      this.#barriers.add(barrier);
      this.#enqueue(barrier);
    });
  }

  #createFailedError(): CitrineError {
    const message = `State agent has failed and needs restart(): ${getErrorMessage(this.#error)}`;
    return new CitrineError("STATE_AGENT_FAILED", message, { cause: this.#error });
  }

  #sendAction(executor: ActionExecutor, action: AnyAction<T>, args: unknown[]): this {
    validateFunction("action", action);
    if (this.#error !== undefined) throw this.#createFailedError();
    const send = new Send(executor, action, args.length > 0 ? args : undefined);
    if (send.isTracked) actionTracker.trackSend();
    const buffer = send.isTracked ? getCurrentBuffer() : undefined;
    if (buffer) buffer.add(this.#toBufferedSend(send));
    else this.#enqueue(send);
    return this;
  }

  #toBufferedSend(send: Send<T>): BufferedSend {
    return { dispatch: () => this.#enqueue(send), drop: () => actionTracker.untrackSend() };
  }

  #enqueue(send: Send<T>): void {
    this.#queue.push(send);
    if (send.isTracked) this.#trackedQueueSize++;
    // Only a buffered send can arrive after a failure.
    if (this.#error !== undefined) actionTracker.addBlockedCount(1);
    else if (!this.#currentSend) this.#submitNext();
  }

  #dequeue(): Send<T> | undefined {
    const send = this.#queue.shift();
    if (send?.isTracked) this.#trackedQueueSize--;
    return send;
  }

  #submitNext(): void {
    const send = this.#dequeue();
    this.#currentSend = send;
    if (!send) return;
    if (send.executor instanceof ActionPool) send.executor.execute(this.#task);
    else this.#submitToCustomExecutor(send);
  }

  // The executor is called from a pool because it may run the task synchronously, which `send` must not do.
  #submitToCustomExecutor(send: Send<T>): void {
    let started = false;
    const start: ActionTask = () => {
      if (started) return undefined;
      started = true;
      return this.#task();
    };
    const failAction = (error: unknown): void => {
      if (!started) send.action = () => Promise.reject(error);
      void start();
    };
    unboundedPool.execute(() => void Promise.try(() => send.executor.execute(start)).catch(failAction));
  }

  readonly #task: ActionTask = () => {
    const send = this.#currentSend as Send<T>;
    this.#sendBuffer = send.executor === internalExecutor ? undefined : new SendBuffer("action");
    return send.runInAsyncScope(runWithBuffer, undefined, this.#sendBuffer, StateAgent.#runAction, this) as
      | Promise<void>
      | undefined;
  };

  static #runAction<T>(agent: StateAgent<T>): Promise<void> | undefined {
    const { action, args } = agent.#currentSend as Send<T>;
    try {
      const result = args ? action(agent.#value, ...(args as never)) : (action as StateAction<T>)(agent.#value);
      if (isThenable(result)) return agent.#awaitResult(result as PromiseLike<T>);
      const pendingWatches = agent.#commitValue(result as T);
      if (pendingWatches)
        return pendingWatches.then(
          () => agent.#handleSuccess(),
          (error) => agent.#handleFailure(error),
        );
    } catch (error) {
      agent.#handleFailure(error);
      return undefined;
    }
    agent.#handleSuccess();
    return undefined;
  }

  async #awaitResult(result: PromiseLike<T>): Promise<void> {
    try {
      const pendingWatches = this.#commitValue(await result);
      if (pendingWatches) await pendingWatches;
    } catch (error) {
      return this.#handleFailure(error);
    }
    this.#handleSuccess();
  }

  #commitValue(value: T): Promise<void> | undefined {
    runValidator(this.#validator, value);
    const previous = this.#value;
    this.#value = value;
    return this.#watches && this.#callWatches(this.#watches.entries(), previous);
  }

  #callWatches(remaining: Iterator<[unknown, StateWatch<T, never>]>, previous: T): Promise<void> | undefined {
    for (let next = remaining.next(); !next.done; next = remaining.next()) {
      const [key, watch] = next.value;
      const result = watch(key as never, this, previous, this.#value);
      if (isThenable(result)) return Promise.resolve(result).then(() => this.#callWatches(remaining, previous));
    }
    return undefined;
  }

  #handleSuccess(): void {
    this.#sendBuffer?.flush();
    this.#sendBuffer?.close();
    this.#finishAction();
  }

  #handleFailure(thrown: unknown): void {
    const error = thrown ?? new CitrineError("ACTION_FAILED", `A state agent's action threw ${thrown}.`);
    this.#sendBuffer?.close();
    const handler = this.#errorHandler;
    try {
      if (handler) ignoreRejection(actionTracker.runErrorHandler(() => handler(this, error)));
    } catch {
      // An error thrown by errorHandler must not replace the action's error.
    }
    if (this.#errorMode === "fail") {
      this.#error = error;
      for (const barrier of this.#barriers ?? []) barrier.reject(this.#createFailedError());
      this.#barriers = undefined;
      actionTracker.addBlockedCount(this.#trackedQueueSize);
    }
    this.#finishAction();
  }

  #finishAction(): void {
    const send = this.#currentSend as Send<T>;
    this.#currentSend = undefined;
    if (send.isTracked) actionTracker.untrackSend();
    else if (send instanceof Barrier && this.#barriers?.delete(send)) send.resolve();
    if (this.#error === undefined) this.#submitNext();
  }
}

/** `settled()` for several state agents at once, under one timeout. */
export async function agentsSettled(
  agents: Iterable<Pick<StateAgent<unknown>, "settled">>,
  timeout?: Duration,
  clock?: Clock,
): Promise<boolean> {
  const results = await Promise.all(Array.from(agents, (agent) => agent.settled(timeout, clock)));
  return results.every(Boolean);
}
