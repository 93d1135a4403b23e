import type { TypedJob } from "../model/input/typed-job.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { ChangeSet } from "../store/change-set.ts";
import { type ResumableTransition, readSpeculatively } from "../store/speculation.ts";
import type { RecordView, TransactOptions } from "../store/store.ts";
import { getOperation, type OperationName, type Request, type RequestExecutor } from "./api.ts";
import type { SchedulerStatus } from "./explain.ts";
import { TriggerNameGenerator } from "./trigger-names.ts";

const ADDING_COMMANDS: ReadonlySet<OperationName> = new Set(["enqueue", "enqueueMany", "fireNow", "fireJob"] as const);

export interface ClientHooks {
  /** Throws once the scheduler is closed. */
  assertOpen(): void;
  /** Called after each commit, which may have made work due. */
  onCommit(): void;
  /** Another process has committed a command of this one that may have paused, cancelled or redefined something. */
  onRemoteChange(): void;
  getStatus(): SchedulerStatus;
}

/** Executes requests against the store. It has no loop and runs no handler. */
export class Client implements RequestExecutor {
  readonly timeZone: string;
  readonly names = new TriggerNameGenerator();
  readonly typedJobs = new Map<string, TypedJob>();
  readonly runtime: Runtime;
  readonly #hooks: ClientHooks;

  constructor(runtime: Runtime, hooks: ClientHooks) {
    this.timeZone = runtime.settings.timeZone;
    this.runtime = runtime;
    this.#hooks = hooks;
  }

  async execute(request: Request, options?: TransactOptions): Promise<unknown> {
    this.#hooks.assertOpen();
    const { store, config } = this.runtime.settings;
    const operation = getOperation(request.name);
    if (operation.kind === "listing") return operation.run(store, request.args, this.#hooks.getStatus);
    const args = operation.prepare ? await operation.prepare(store, request.args) : request.args;
    const remote = options?.client === undefined && store.remote;
    if (remote && operation.kind === "query") return remote.query({ name: request.name, args, config });
    if (remote) {
      const result = await this.runtime.commitRemotely(remote, request.name, args);
      // The store itself reports the change, which wakes the worker.
      if (!ADDING_COMMANDS.has(request.name)) this.#hooks.onRemoteChange();
      return result;
    }
    const resumable = operation.toResumable?.(args, config);
    if (resumable && operation.kind === "query")
      return readSpeculatively(store, (view) => resumable(new ChangeSet(view)));
    if (resumable) return this.runResumableTransition(resumable);
    return operation.kind === "query"
      ? this.runQuery((view) => operation.run(view, args, config))
      : this.runTransition((changeSet) => operation.run(changeSet, args, config), options);
  }

  async runTransition<R>(transition: (changeSet: ChangeSet) => R, options?: TransactOptions): Promise<R> {
    this.#hooks.assertOpen();
    const result = await this.runtime.commit(transition, options);
    this.#hooks.onCommit();
    return result;
  }

  async runResumableTransition<R>(transition: ResumableTransition<R>): Promise<R> {
    this.#hooks.assertOpen();
    const result = await this.runtime.commitResumable(transition);
    this.#hooks.onCommit();
    return result;
  }

  async runQuery<R>(query: (view: RecordView) => R): Promise<R> {
    this.#hooks.assertOpen();
    return this.runtime.settings.store.read(query);
  }
}
