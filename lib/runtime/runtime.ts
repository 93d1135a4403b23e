import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
import type { Handler } from "../model/fire.ts";
import type { AlertPolicy } from "../model/monitor-records.ts";
import type { HistoryRecord } from "../model/records.ts";
import { ChangeSet, type PendingEvent } from "../store/change-set.ts";
import { type ResumableTransition, runSpeculatively } from "../store/speculation.ts";
import type { RemoteExecutor, StoreView, TransactOptions, WriteSet } from "../store/store.ts";
import { recordAlerts } from "../transitions/monitoring/alerts.ts";
import { Events } from "./events.ts";
import type { Settings } from "./options.ts";

/** Synchronous and free of side effects: a store may call it more than once. */
export type Transition<R> = (changeSet: ChangeSet, view: StoreView) => R;

/** What another process reports of a transition that it committed for this one. */
export interface CommitOutcome {
  readonly result: unknown;
  readonly events: readonly PendingEvent[];
  /** The history entries of skipped occurrences. */
  readonly skipped: readonly HistoryRecord[];
}

/** The state that one scheduler's client, worker and maintenance services share. */
export class Runtime {
  readonly settings: Settings;
  readonly events: Events;
  readonly handlers = new Map<string, Handler>();
  readonly node = `${hostname()}-${randomBytes(6).toString("hex")}`;
  /** Undefined unless this scheduler has notification rules. */
  alertPolicy: AlertPolicy | undefined;

  /** Each is called with the writes of every commit that this scheduler makes, once they are durable. */
  readonly commitListeners = new Set<(writes: WriteSet) => void>();

  constructor(settings: Settings) {
    this.settings = settings;
    this.events = new Events(settings.logger);
  }

  /** Every state change goes through here: the transition runs, the store makes its writes durable, and events follow. */
  async commit<R>(transition: Transition<R>, options?: TransactOptions): Promise<R> {
    const activity = this.settings.clock.beginActivity("internal");
    try {
      let changeSet: ChangeSet;
      const publish = (): void => this.#publish(changeSet);
      // The caller's transaction may still roll back, so its events wait for its commit.
      const isCallerTransaction = options?.client !== undefined;
      const result = await this.settings.store.transact(
        (view) => {
          changeSet = new ChangeSet(view);
          const result = transition(changeSet, view);
          if (this.alertPolicy) recordAlerts(changeSet, this.alertPolicy);
          return { writes: changeSet.writes, result };
        },
        isCallerTransaction ? { ...options, onCallerCommit: publish } : options,
      );
      if (!isCallerTransaction) publish();
      return result;
    } finally {
      activity.end();
    }
  }

  /** Like `commit`, but on a store in memory, firing continues while the transition runs. */
  async commitResumable<R>(transition: ResumableTransition<R>): Promise<R> {
    const { alertPolicy } = this;
    const { clock, store } = this.settings;
    const activity = clock.beginActivity("internal");
    try {
      const { changeSet, result } = await runSpeculatively(
        store,
        function* (view) {
          const changeSet = new ChangeSet(view);
          const result = yield* transition(changeSet);
          if (alertPolicy) recordAlerts(changeSet, alertPolicy);
          return { writes: changeSet.writes, result: { changeSet, result } };
        },
        (decide) => store.transact(decide),
      );
      this.#publish(changeSet);
      return result;
    } finally {
      activity.end();
    }
  }

  /** Commits the transition that `ipc/named-calls.ts` has under `name`, in the process that owns the store. */
  async commitRemotely<R>(remote: RemoteExecutor, name: string, args: unknown): Promise<R> {
    const activity = this.settings.clock.beginActivity("internal");
    try {
      const { result, events, skipped } = (await remote.commit({
        name,
        args,
        config: this.settings.config,
        alertPolicy: this.alertPolicy,
      })) as CommitOutcome;
      this.events.publish(events, skipped);
      return result as R;
    } finally {
      activity.end();
    }
  }

  /** Commits a transition that `ipc/named-calls.ts` has under `name`, wherever the store runs it. */
  commitNamed<Args, R>(
    name: string,
    transition: (changeSet: ChangeSet, view: StoreView, args: Args, config: Settings["config"]) => R,
    args: Args,
  ): Promise<R> {
    const {
      store: { remote },
      config,
    } = this.settings;
    if (remote) return this.commitRemotely(remote, name, args);
    return this.commit((changeSet, view) => transition(changeSet, view, args, config));
  }

  #publish(changeSet: ChangeSet): void {
    const { writes } = changeSet;
    if (writes) for (const listener of this.commitListeners) listener(writes);
    this.events.publish(changeSet.events, writes?.history);
  }
}
