import { defineApiMethods, type Request, type SchedulerApi } from "./client/api.ts";
import { Client } from "./client/client.ts";
import { validateRequestData } from "./client/request-data.ts";
import { ResultWaiter, type WaitOptions } from "./client/result-waiter.ts";
import { type Transaction, TransactionRunner } from "./client/transaction.ts";
import { CitrineError } from "./common/errors.ts";
import type { Logger } from "./common/logger.ts";
import { createInputError, formatValue, validateFields } from "./common/validation.ts";
import { ClockJumpDetector } from "./maintenance/clock-jump-detector.ts";
import { createCrashRecovery } from "./maintenance/crash-recovery.ts";
import { HandlerMonitor } from "./maintenance/handler-monitor.ts";
import { LeaseRenewer } from "./maintenance/lease-renewer.ts";
import { OutboxSender, type SendMessage } from "./maintenance/outbox-sender.ts";
import { ProgressWriter } from "./maintenance/progress-writer.ts";
import { Purger } from "./maintenance/purger.ts";
import type { Handler, Handlers, Untyped } from "./model/fire.ts";
import type { Health, SchedulerState } from "./model/info.ts";
import type { JobInput } from "./model/input/inputs.ts";
import { type NotificationOptions, parseNotificationOptions } from "./model/input/notification-rules.ts";
import type { FireId } from "./model/input/typed-job.ts";
import { toId, validateName } from "./model/keys.ts";
import { Notifier } from "./notifications/notifier.ts";
import { RunLogService } from "./run-logs/service.ts";
import type { EventMatcher, EventName, SchedulerEvents, Veto } from "./runtime/events.ts";
import { parseLimits, parseOptions, type SchedulerOptions } from "./runtime/options.ts";
import { Runtime } from "./runtime/runtime.ts";
import type { ChangeSet } from "./store/change-set.ts";
import type { JobStore, RecordView, TransactOptions } from "./store/store.ts";
import type { Clock } from "./time/clock/clock.ts";
import { type Duration, parseDuration } from "./time/zone/duration.ts";
import type { TransitionConfig } from "./transitions/config.ts";
import type { OutboxChannel } from "./transitions/outbox.ts";
import { Runner } from "./worker/runner.ts";
import { Worker } from "./worker/worker.ts";

/** The commands and queries, which `client/operations` defines. */
export interface Scheduler<H extends Handlers = Handlers> extends SchedulerApi<H> {}

/** Composes a client, a worker and the maintenance services, and owns their lifecycle. */
// biome-ignore lint/suspicious/noUnsafeDeclarationMerging: the static block defines the interface's methods
export class Scheduler<H extends Handlers = Handlers> implements AsyncDisposable {
  readonly store: JobStore;
  readonly clock: Clock;
  readonly logger: Logger;
  /** The zone of triggers that have no `timeZone`. */
  readonly timeZone: string;
  /** For extensions: the argument that transitions take. */
  readonly transitionConfig: TransitionConfig;
  /** This scheduler's id among the nodes of its store. */
  readonly node: string;
  /** Resolves once the scheduler has closed, on request or because another process took its store. */
  readonly closed: Promise<void>;
  readonly #runtime: Runtime;
  readonly #client: Client;
  readonly #transactions: TransactionRunner;
  readonly #resultWaiter: ResultWaiter;
  readonly #runner: Runner;
  readonly #worker: Worker;
  readonly #outboxSender: OutboxSender;
  readonly #notifier: Notifier;
  readonly #closed = Promise.withResolvers<void>();
  #state: SchedulerState = "standby";
  #initialized: Promise<void> | undefined;
  #closing: Promise<void> | undefined;
  #lockLostError: CitrineError | undefined;

  static {
    defineApiMethods(Scheduler.prototype, ["command", "query", "listing"], (scheduler) => scheduler.#client);
  }

  private constructor(runtime: Runtime) {
    const { settings } = runtime;
    ({ store: this.store, clock: this.clock, logger: this.logger, timeZone: this.timeZone } = settings);
    this.transitionConfig = settings.config;
    this.node = runtime.node;
    this.closed = this.#closed.promise;
    this.#runtime = runtime;
    const wake = (): void => this.#worker.wake();

    this.#client = new Client(runtime, {
      assertOpen: () => this.#assertOpen(),
      onCommit: wake,
      onRemoteChange: () => this.#runner.prefetchBuffer.handleRemoteChange(),
      getStatus: () => ({
        isStarted: this.#state === "started",
        handlers: [...runtime.handlers.keys()],
        hasFreeSlot: this.#runner.freeSlots > 0,
        timeZone: settings.timeZone,
        findFullProcessLimit: (handler, options) => this.#runner.slots.findFullProcessLimit(handler, options),
        isAtSlotShare: (job, handler) =>
          this.#runner.slots
            .createPoolLookup(true)(handler, job, () => undefined)
            .some(({ available }) => available <= 0),
        problems: this.#getStoreProblems(),
        config: settings.config,
      }),
    });
    this.#transactions = new TransactionRunner(this.#client);
    this.#resultWaiter = new ResultWaiter(runtime);

    const runLogs = new RunLogService(runtime);
    this.#runner = new Runner(runtime, wake, runLogs);
    this.#outboxSender = new OutboxSender(runtime, wake);
    this.#notifier = new Notifier(runtime, this.#outboxSender);
    const leaseRenewer = this.store.capabilities.leases ? new LeaseRenewer(runtime, this.#runner) : undefined;
    const clockJumpDetector = new ClockJumpDetector(runtime, () => leaseRenewer?.onClockJump());
    // Crash recovery writes history, which the detector reads at start-up; a clock jump must precede a lease renewal.
    const services = [
      ...(leaseRenewer ? [clockJumpDetector, leaseRenewer] : [createCrashRecovery(runtime), clockJumpDetector]),
      new HandlerMonitor(runtime),
      this.#outboxSender,
      this.#notifier,
      new ProgressWriter(runtime, this.#runner, wake),
      runLogs,
      new Purger(runtime, () => clockJumpDetector.getUnconfirmedJumpMs()),
    ];
    this.#worker = new Worker(runtime, this.#runner, services, leaseRenewer);
  }

  /** Opens the store, and stores `options.jobs`. Nothing fires until `start`. */
  static async open<H extends Handlers = Handlers>(options: SchedulerOptions<H>): Promise<Scheduler<H>> {
    const scheduler = new Scheduler<H>(new Runtime(parseOptions(options)));
    scheduler.#notifier.configure(parseNotificationOptions(options));
    for (const [name, handler] of Object.entries(options.handlers ?? {})) scheduler.addHandler(name, handler);
    const { jobs } = scheduler.#runtime.settings;
    for (const job of jobs) {
      scheduler.#client.typedJobs.set(toId(job), job);
      scheduler.addHandler(job.definition.handler, job.handler);
    }
    const { store, clock, logger } = scheduler;
    await store.open({
      clock,
      logger,
      scheduler,
      leaseMs: scheduler.#runtime.settings.lease,
      onChange() {
        scheduler.#worker.onStoreChanged();
        scheduler.#resultWaiter.onStoreChanged();
      },
      onSync: (duration) => scheduler.#runtime.events.emit("synced", { duration }),
      onLockLost: (error) => scheduler.#handleLockLost(error),
    });
    await using cleanup = new AsyncDisposableStack();
    cleanup.use(scheduler);
    if (jobs.length > 0) await scheduler.addJob(jobs.map(({ definition }) => definition) as JobInput<H>[]);
    cleanup.move();
    return scheduler;
  }

  get state(): SchedulerState {
    return this.#state;
  }

  /** Changes the maximum number of concurrent runs. Running fires continue, even if they exceed it. */
  setConcurrency(concurrency: number): void {
    this.#runtime.settings.concurrency = parseLimits({ concurrency }).concurrency;
    this.#worker.wake();
  }

  /** Also unblocks the triggers and fires that were waiting for this handler. */
  addHandler(name: string, handler: Handler): void {
    if (typeof handler !== "function") {
      throw createInputError(
        ["handlers", name],
        `Handler "${name}" must be a function; received ${formatValue(handler)}.`,
      );
    }
    this.#runtime.handlers.set(validateName(name, ["handler"]), handler);
    this.#worker.onHandlersChanged();
  }

  /** Replaces this scheduler's `notify` and `reminderInterval` options. */
  configureNotifications(options: NotificationOptions): void {
    validateFields(options, new Set(["notify", "reminderInterval"]), "the notification options");
    this.#notifier.configure(parseNotificationOptions(options));
  }

  /** Recovers the runs that a crash preempted, and starts firing. Keeps the process alive until `close`. */
  async start(): Promise<void> {
    this.#assertNotClosing();
    this.#initialized ??= this.#worker.initialize().catch((error) => {
      this.#initialized = undefined;
      throw error;
    });
    await this.#initialized;
    if (this.#state === "standby") this.#setState("started");
  }

  /** Stops claiming fires until `start`. Running attempts continue. */
  async standby(): Promise<void> {
    this.#assertNotClosing();
    if (this.#state === "standby") await this.#initialized;
    if (this.#state === "started") this.#setState("standby");
  }

  /** Stops claiming fires, waits up to `grace` (default: 30 s) for running attempts, aborts the rest and closes the store. */
  async close(options: { grace?: Duration } = {}): Promise<void> {
    validateFields(options, new Set(["grace"]), "close's options");
    const graceMs = parseDuration(options.grace ?? "30s", ["grace"]);
    if (this.#closing && graceMs === 0) this.#runner.abortAttempts("shutdown");
    if (!this.#closing) {
      this.#closing = this.#shutDown(graceMs);
      this.#setState("closing");
    }
    await this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  health(): Health {
    const problems = [...this.#getStoreProblems(), ...this.#worker.getStuckJobs()];
    if (!this.#lockLostError && this.#state === "closed") problems.push("The scheduler is closed.");
    return { ok: problems.length === 0, problems, state: this.#state, store: this.store.getHealth() };
  }

  /** Returns a function that removes the listener. An exception in a listener is reported and otherwise ignored. */
  on<E extends EventName>(
    event: E,
    listener: (payload: SchedulerEvents[E]) => unknown,
    matcher?: EventMatcher,
  ): () => void {
    return this.#runtime.events.on(event, listener, matcher);
  }

  /** Calls `veto` before each run. Returns a function that removes it. */
  veto(veto: Veto, matcher?: EventMatcher): () => void {
    return this.#runtime.events.on("veto", veto, matcher);
  }

  /**
   * Commits the operations on `tx` atomically. `work` runs again if a result that it received has changed. Sends to
   * state agents are dispatched once, after the commit.
   */
  async transaction<R>(work: (tx: Transaction<H>) => R | Promise<R>, options: TransactOptions = {}): Promise<R> {
    validateFields(options, new Set(["client"]), "a transaction's options");
    this.#assertOpen();
    return this.#transactions.run(work, options);
  }

  /**
   * Resolves with the return value of the fire's handler, on whichever node it runs. Rejects with `FIRE_FAILED`,
   * `FIRE_CANCELLED`, `INVALID_RESULT`, `NOT_FOUND`, `TIMEOUT` or `CLOSED`.
   */
  async waitForResult<Result = Untyped>(id: FireId<Result>, options: WaitOptions = {}): Promise<Result> {
    this.#assertOpen();
    return this.#resultWaiter.waitForResult(id, options) as Promise<Result>;
  }

  /** For extensions: executes a request from `createRemoteApi`. Its arguments are trusted. */
  async execute(request: Request): Promise<unknown> {
    await validateRequestData(request, this.#client.typedJobs);
    return this.#client.execute(request);
  }

  /** For extensions: commits a custom transition, which is synchronous, has no side effects and may run repeatedly. */
  runTransition<R>(transition: (changeSet: ChangeSet) => R, options?: TransactOptions): Promise<R> {
    return this.#client.runTransition(transition, options);
  }

  /** For extensions: reads records, under the same rules as `runTransition`. */
  runQuery<R>(query: (view: RecordView) => R): Promise<R> {
    return this.#client.runQuery(query);
  }

  /** For extensions: while the scheduler is started, calls `send` for each message of `channel`, and retries if it rejects. */
  addOutboxSender<Payload>(channel: OutboxChannel<Payload>, send: SendMessage<Payload>): void {
    this.#outboxSender.addSender(channel.name, send);
  }

  #getStoreProblems(): string[] {
    const problem = this.#lockLostError?.message ?? this.store.getHealth().problem;
    return problem ? [problem] : this.#worker.getStoreProblems();
  }

  /** Handlers may still use the scheduler while it drains. */
  #assertOpen(): void {
    if (this.#state === "closed") this.#assertNotClosing();
  }

  #assertNotClosing(): void {
    if (!this.#closing) return;
    throw this.#lockLostError ?? new CitrineError("CLOSED", `The scheduler is ${this.#state}. Open a new one.`);
  }

  #setState(state: "started" | "standby" | "closing"): void {
    this.#state = state;
    this.#worker.setStarted(state === "started");
    this.#runtime.events.emit(state, undefined);
  }

  async #shutDown(graceMs: number): Promise<void> {
    try {
      await Promise.allSettled([this.#initialized]);
      await this.#worker.drain(graceMs);
      this.#state = "closed";
      await this.#resultWaiter.close();
      await this.store.close();
    } finally {
      this.#runtime.events.emit("closed", undefined);
      this.#closed.resolve();
    }
  }

  #handleLockLost(error: CitrineError): void {
    if (this.#lockLostError) return;
    this.#lockLostError = error;
    const { events } = this.#runtime;
    this.#runner.abortAttempts("lost");
    this.close({ grace: 0 }).catch((cause) => events.reportError(cause, "Could not close the store"));
    events.reportError(error, "Another process has taken the store, so this scheduler stops");
  }
}
