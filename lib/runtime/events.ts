import { getErrorMessage } from "../common/errors.ts";
import type { Logger } from "../common/logger.ts";
import { validateEnum, validateFields } from "../common/validation.ts";
import type { Fire } from "../model/fire.ts";
import type { HistoryEntry, PausedGroups } from "../model/info.ts";
import {
  type FullKey,
  type GroupMatcher,
  getGroup,
  type Key,
  matchesGroup,
  toId,
  toKey,
  validateGroupMatcher,
} from "../model/keys.ts";
import type { HistoryRecord, Outcome } from "../model/records.ts";
import { toHistoryEntry } from "../model/to-info.ts";
import type { JobEvent, PendingEvent, TriggerEvent } from "../store/change-set.ts";
import { toCompletedEvent } from "./detached-event.ts";

/** The end of one attempt, once it is durable. */
export interface CompletedEvent {
  fire: Fire;
  outcome: Outcome;
  /** In milliseconds. */
  duration: number;
  /** What the handler threw, or why it was aborted. */
  error: unknown;
  result: unknown;
  willRetry: boolean;
}

/** The payload of each event. The scheduler that made a change emits its event once the change is durable. */
export type SchedulerEvents = Record<"started" | "standby" | "closing" | "closed" | "cleared", undefined> &
  Record<TriggerEvent, { trigger: FullKey }> &
  Record<JobEvent, { job: FullKey }> &
  Record<"groupsPaused" | "groupsResumed", PausedGroups> & {
    /** The store failed, or a listener threw. A handler's failure is a `completed` event. */
    error: Error;
    clockJumped: { by: number; now: Date };
    synced: { duration: number };
    fired: { fire: Fire; lateness: number };
    completed: CompletedEvent;
    skipped: HistoryEntry;
  };

export type EventName = keyof SchedulerEvents;

/** Narrows a listener to some triggers or jobs. `group` is the trigger's or, in an event about a job alone, the job's. */
export interface EventMatcher {
  /** A group's name, or `{ startsWith, endsWith, contains }`. */
  group?: GroupMatcher;
  /** Only events about this trigger. */
  trigger?: Key;
  /** Only events about this job. */
  job?: Key;
}

/** Returns `true` or a reason to prevent the run. */
export type Veto = (fire: Fire) => boolean | string | undefined | Promise<boolean | string | undefined>;

/** The ids that matchers compare. */
interface EventSubject {
  readonly trigger?: string | undefined;
  readonly job?: string | undefined;
}

interface Subscription {
  readonly listener: (payload: never) => unknown;
  readonly matches: (subject: EventSubject) => boolean;
}

const MATCHER_FIELDS = new Set(["group", "trigger", "job"]);

export class Events {
  readonly #logger: Logger;
  /** The arrays are copied on write, so a listener may unsubscribe while it is called. */
  readonly #subscriptions: Record<EventName | "veto", readonly Subscription[]> = {
    ...{ started: [], standby: [], closing: [], closed: [], cleared: [], error: [], clockJumped: [], synced: [] },
    ...{ scheduled: [], unscheduled: [], finished: [], paused: [], resumed: [], groupsPaused: [], groupsResumed: [] },
    ...{ jobAdded: [], jobRemoved: [], jobPaused: [], jobResumed: [], fired: [], completed: [], skipped: [], veto: [] },
  };

  constructor(logger: Logger) {
    this.#logger = logger;
  }

  on(event: EventName | "veto", listener: Subscription["listener"], matcher: EventMatcher = {}): () => void {
    validateEnum(event, Object.keys(this.#subscriptions), ["event"]);
    const subscription = { listener, matches: compileMatcher(matcher) };
    this.#subscriptions[event] = [...this.#subscriptions[event], subscription];
    return () => {
      this.#subscriptions[event] = this.#subscriptions[event].filter((other) => other !== subscription);
    };
  }

  hasListeners(event: EventName | "veto"): boolean {
    return this.#subscriptions[event].length > 0;
  }

  emit<E extends EventName>(event: E, payload: SchedulerEvents[E], subject?: EventSubject): void {
    for (const { listener, matches } of this.#subscriptions[event]) {
      if (subject && !matches(subject)) continue;
      try {
        const returned = listener(payload as never);
        if (returned instanceof Promise) returned.catch((error) => this.#reportListenerError(event, error));
      } catch (error) {
        this.#reportListenerError(event, error);
      }
    }
  }

  /** Returns the reason if a veto listener rejects `fire`. A listener that throws does not veto. */
  async checkVetoes(fire: Fire, subject: EventSubject): Promise<string | undefined> {
    for (const { listener, matches } of this.#subscriptions.veto) {
      try {
        const vetoResult = matches(subject) && (await listener(fire as never));
        if (vetoResult) return typeof vetoResult === "string" ? vetoResult : "A listener vetoed it.";
      } catch (error) {
        this.#reportListenerError("veto", error);
      }
    }
    return undefined;
  }

  /** Emits the events of a change set that has become durable. */
  publish(events: readonly PendingEvent[], history: readonly HistoryRecord[] = []): void {
    for (const pendingEvent of events) if (this.hasListeners(pendingEvent.event)) this.#emitPending(pendingEvent);
    if (!this.hasListeners("skipped")) return;
    for (const entry of history) {
      if (entry.outcome === "skipped") this.emit("skipped", toHistoryEntry(entry), entry);
    }
  }

  /** Logs `error` and emits it as an `error` event. */
  reportError(error: unknown, message: string): void {
    this.#logger.error({ error: getErrorMessage(error) }, message);
    this.emit("error", error instanceof Error ? error : new Error(getErrorMessage(error), { cause: error }));
  }

  #emitPending(pendingEvent: PendingEvent): void {
    if (pendingEvent.event === "completed") {
      this.emit("completed", toCompletedEvent(pendingEvent), pendingEvent.fire);
      return;
    }
    if ("trigger" in pendingEvent)
      this.emit(pendingEvent.event, { trigger: toKey(pendingEvent.trigger) }, pendingEvent);
    else if ("job" in pendingEvent) this.emit(pendingEvent.event, { job: toKey(pendingEvent.job) }, pendingEvent);
    else if ("pause" in pendingEvent)
      this.emit(pendingEvent.event, { of: pendingEvent.pause.of, groups: pendingEvent.pause.groups });
    else this.emit(pendingEvent.event, undefined);
  }

  #reportListenerError(event: string, error: unknown): void {
    if (event === "error") this.#logger.error({ error: getErrorMessage(error) }, "An error listener threw");
    else this.reportError(error, `A ${event} listener threw`);
  }
}

function compileMatcher(matcher: EventMatcher): Subscription["matches"] {
  validateFields(matcher, MATCHER_FIELDS, "an event matcher");
  const groups = matcher.group === undefined ? undefined : validateGroupMatcher(matcher.group);
  const trigger = matcher.trigger === undefined ? undefined : toId(matcher.trigger, "trigger");
  const job = matcher.job === undefined ? undefined : toId(matcher.job, "job");
  return (subject) =>
    (trigger === undefined || subject.trigger === trigger) &&
    (job === undefined || (subject.job ?? subject.trigger) === job) &&
    (groups === undefined || matchesGroup(groups, getGroup((subject.trigger ?? subject.job) as string)));
}
