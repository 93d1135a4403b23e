// `scheduler.transaction`: optimistic concurrency over several operations. No lock is held while the caller's code runs.
// Each operation runs on a private change set, and the commit replays them all against the store. If a result then
// differs, the caller's code runs again.
import { isDeepStrictEqual } from "node:util";
import { CitrineError } from "../common/errors.ts";
import { type Resumable, runToCompletion } from "../common/iteration.ts";
import type { Handlers } from "../model/fire.ts";
import { isPlainObject } from "../model/json.ts";
import { withBufferedSends } from "../state-agent/send-buffer.ts";
import { ChangeSet } from "../store/change-set.ts";
import { type ResumableTransition, readSpeculatively } from "../store/speculation.ts";
import type { RecordView, TransactOptions } from "../store/store.ts";
import { withTimeout } from "../time/clock/timeout.ts";
import type { TransitionConfig } from "../transitions/config.ts";
import { defineApiMethods, getOperation, type Request, type RequestExecutor, type TransactionApi } from "./api.ts";
import type { Client } from "./client.ts";
import type { TriggerNameGenerator } from "./trigger-names.ts";

const MAX_ATTEMPTS = 20;
/** Once a transaction has had this many conflicts, new transactions queue behind it. */
const STARVATION_CONFLICT_COUNT = 3;
/** The longest that a slow retry delays the next. It also prevents a deadlock if the retry awaits another transaction. */
const MAX_EXCLUSIVE_MS = 1000;
const COMPARED_ITEMS_PER_YIELD = 500;

class ConflictError extends Error {}

/** `isDeepStrictEqual` for a result that contains a long array. */
function* isEqualResult(a: unknown, b: unknown): Resumable<boolean> {
  if (isPlainObject(a) && isPlainObject(b) && isDeepStrictEqual(Object.keys(a), Object.keys(b))) {
    for (const key in a) if (!(yield* isEqualResult(a[key], b[key]))) return false;
    return true;
  }
  if (!Array.isArray(a) || !Array.isArray(b) || a.length !== b.length) return isDeepStrictEqual(a, b);
  for (const [index, item] of a.entries()) {
    if (!isDeepStrictEqual(item, b[index])) return false;
    if (index % COMPARED_ITEMS_PER_YIELD === 0) yield;
  }
  return true;
}

interface Step {
  readonly transition: ResumableTransition<unknown>;
  /** The transition takes long enough to delay firing. */
  readonly isLong: boolean;
  readonly result: unknown;
}

/** The argument of `scheduler.transaction`. It reads its own writes, which are committed atomically. */
export interface Transaction<H extends Handlers = Handlers> extends TransactionApi<H> {
  readonly timeZone: string;
  /** For extensions: see `Scheduler.runTransition`. */
  runTransition<R>(transition: (changeSet: ChangeSet) => R): Promise<R>;
  /** For extensions: see `Scheduler.runQuery`. */
  runQuery<R>(query: (view: RecordView) => R): Promise<R>;
}

/** One execution of the caller's function, which receives this object as its `Transaction`. */
class TransactionAttempt implements RequestExecutor {
  readonly timeZone: string;
  readonly names: TriggerNameGenerator;
  readonly typedJobs: Client["typedJobs"];
  readonly #client: Client;
  readonly #config: TransitionConfig;
  readonly #options: TransactOptions;
  readonly #steps: Step[] = [];
  #changeSet: ChangeSet | undefined;
  #lastStep: Promise<unknown> = Promise.resolve();
  #isOpen = true;

  static {
    defineApiMethods(TransactionAttempt.prototype, ["command", "query"], (attempt) => attempt);
  }

  constructor(client: Client, names: TriggerNameGenerator, options: TransactOptions) {
    this.timeZone = client.timeZone;
    this.names = names;
    this.typedJobs = client.typedJobs;
    this.#client = client;
    this.#config = client.runtime.settings.config;
    this.#options = options;
  }

  async execute(request: Request): Promise<unknown> {
    const operation = getOperation(request.name);
    if (operation.kind === "listing")
      throw new CitrineError("UNSUPPORTED", `${request.name} cannot be part of a transaction.`);
    const { store } = this.#client.runtime.settings;
    const args = operation.prepare ? await operation.prepare(store, request.args) : request.args;
    const resumable = this.#options.client === undefined && operation.toResumable?.(args, this.#config);
    if (resumable) return this.#queueStep(resumable, true);
    return this.runTransition((changeSet) => operation.run(changeSet, args, this.#config));
  }

  runTransition<R>(transition: (changeSet: ChangeSet) => R): Promise<R> {
    return this.#queueStep(function* (changeSet) {
      const result = transition(changeSet);
      yield;
      return result;
    }, false);
  }

  runQuery<R>(query: (view: RecordView) => R): Promise<R> {
    return this.runTransition(query);
  }

  async runAndCommit<H extends Handlers, R>(work: (tx: Transaction<H>) => R | Promise<R>): Promise<R> {
    try {
      const result = await work(this as unknown as Transaction<H>);
      await this.#commit();
      return result;
    } finally {
      this.#isOpen = false;
    }
  }

  #queueStep<R>(transition: ResumableTransition<R>, isLong: boolean): Promise<R> {
    if (!this.#isOpen) {
      return Promise.reject(new CitrineError("CLOSED", "This transaction has ended. Await its operations inside it."));
    }
    const step = this.#lastStep.then(() => this.#runStep(transition, isLong));
    this.#lastStep = step.catch(() => undefined);
    return step;
  }

  async #runStep<R>(transition: ResumableTransition<R>, isLong: boolean): Promise<R> {
    const earlierWrites = this.#changeSet;
    const { base, changeSet, result } = await this.#read(function* (view) {
      const base = earlierWrites?.rebase(view) ?? new ChangeSet(view);
      const changeSet = new ChangeSet(base);
      return { base, changeSet, result: yield* transition(changeSet) };
    }, isLong);
    this.#changeSet = base;
    base.moveFrom(changeSet);
    this.#steps.push({ transition, isLong, result });
    return result;
  }

  #read<R>(query: (view: RecordView) => Resumable<R>, isLong: boolean): Promise<R> {
    const { store } = this.#client.runtime.settings;
    if (isLong) return readSpeculatively(store, query);
    const evaluate = (view: RecordView): R => runToCompletion(query(view));
    if (this.#options.client === undefined) return store.read(evaluate);
    // Only the caller's own database transaction can see its uncommitted writes.
    return store.transact((view) => ({ writes: undefined, result: evaluate(view) }), this.#options);
  }

  async #commit(): Promise<void> {
    // An operation that was not awaited still belongs to the transaction.
    for (let awaited: unknown; awaited !== this.#lastStep;) {
      awaited = this.#lastStep;
      await awaited;
    }
    this.#isOpen = false;
    const now = this.#changeSet?.now;
    if (now === undefined) return;
    const replay: ResumableTransition<void> = (changeSet) => this.#replaySteps(changeSet, now);
    if (this.#steps.some(({ isLong }) => isLong)) await this.#client.runResumableTransition(replay);
    else await this.#client.runTransition((changeSet) => runToCompletion(replay(changeSet)), this.#options);
  }

  *#replaySteps(changeSet: ChangeSet, now: number): Resumable<void> {
    const replay = new ChangeSet(changeSet, now);
    const results: unknown[] = [];
    try {
      // Every step runs before any is compared, so that the store sees the whole read set at once.
      for (const { transition } of this.#steps) results.push(yield* transition(replay));
    } catch (error) {
      throw error instanceof CitrineError ? new ConflictError() : error;
    }
    for (const [index, { result, isLong }] of this.#steps.entries()) {
      const isEqual = isLong ? yield* isEqualResult(results[index], result) : isDeepStrictEqual(results[index], result);
      if (!isEqual) throw new ConflictError();
    }
    changeSet.moveFrom(replay);
  }
}

/** Runs one scheduler's transactions. First attempts are concurrent; retries are serial, so they cannot conflict with each other. */
export class TransactionRunner {
  readonly #client: Client;
  #queueTail: Promise<unknown> = Promise.resolve();
  #isStarving = false;

  constructor(client: Client) {
    this.#client = client;
  }

  async run<H extends Handlers, R>(work: (tx: Transaction<H>) => R | Promise<R>, options: TransactOptions): Promise<R> {
    const runAttempt = (): Promise<R> =>
      this.#client.names.withRollback((names) =>
        withBufferedSends(() => new TransactionAttempt(this.#client, names, options).runAndCommit(work)),
      );
    if (this.#isStarving) return this.#runSerially(runAttempt, 1);
    try {
      return await runAttempt();
    } catch (error) {
      if (!(error instanceof ConflictError)) throw error;
      return this.#runSerially(runAttempt, 2);
    }
  }

  #runSerially<R>(runAttempt: () => Promise<R>, firstAttempt: number): Promise<R> {
    const result = this.#queueTail.then(() => this.#retry(runAttempt, firstAttempt));
    const ignore = (): void => {};
    this.#queueTail = this.#queueTail.then(() => withTimeout(result.then(ignore, ignore), MAX_EXCLUSIVE_MS, ignore));
    return result;
  }

  async #retry<R>(runAttempt: () => Promise<R>, firstAttempt: number): Promise<R> {
    for (let attempt = firstAttempt; attempt <= MAX_ATTEMPTS; attempt++) {
      this.#isStarving = attempt > STARVATION_CONFLICT_COUNT;
      try {
        return await runAttempt();
      } catch (error) {
        if (!(error instanceof ConflictError)) throw error;
      } finally {
        this.#isStarving = false;
      }
    }
    throw new CitrineError(
      "CONFLICT",
      `Transaction rolled back after ${MAX_ATTEMPTS} attempts because of concurrent updates. Reduce its read set or its duration.`,
    );
  }
}
