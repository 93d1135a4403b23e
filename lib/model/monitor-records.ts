// The records behind notifications and `expectSuccessWithin`.

export const INCIDENT_KINDS = ["failed", "missed", "overdue"] as const;
export type IncidentKind = (typeof INCIDENT_KINDS)[number];

export const NOTIFICATION_EVENTS = [...INCIDENT_KINDS, "recovered"] as const;
/** What a notification reports. */
export type NotificationEvent = (typeof NOTIFICATION_EVENTS)[number];

/** The latest failure, miss or passed deadline of an incident. */
export interface IncidentCause {
  readonly error: string;
  readonly output?: string | undefined;
  readonly fire?: string | undefined;
  readonly scheduledAt?: number | undefined;
}

/** Repeated events of one kind, which are reported once and then by reminders. */
export interface Incident {
  readonly since: number;
  readonly count: number;
  /** The value of `count` in the last notification. */
  readonly notifiedCount: number;
  /** The earliest time of the next notification. */
  readonly remindAt: number;
  /** One reminder interval after the latest event. */
  readonly quietAt: number;
  readonly cause: IncidentCause;
}

/** Exists for a job that has `expectSuccessWithin`, and for a job, trigger or handler that has had an incident. */
export interface MonitorRecord extends Partial<Readonly<Record<IncidentKind, Incident>>> {
  /** `job/`, `trigger/` or `handler/`, followed by its id. */
  readonly id: string;
  /** When the record next needs to be evaluated. */
  readonly dueAt?: number;
  /** With `expectSuccessWithin`: the last success, or else the time at which the option was set. */
  readonly expectedSince?: number;
  /** With `expectSuccessWithin`: the time of the next `overdue` event. */
  readonly expectedBy?: number;
  readonly lastSuccessAt?: number;
  /** Set by a success during an incident, and cleared by the next failure. */
  readonly recoverAt?: number;
  /** For each recent recovery, the time from which it no longer counts towards flapping. */
  readonly recoveryExpiries?: readonly number[];
  /** A recovery is reported only after a whole reminder interval without a failure. */
  readonly isFlapping?: true;
  /** The number of notifications created, which orders those of one instant. */
  readonly sequence?: number;
}

/** The notification rules without their addresses, which are secrets. It is JSON. */
export interface AlertPolicy {
  readonly reminderIntervalMs: number;
  readonly routes: readonly AlertRoute[];
}

export interface AlertRoute {
  /** Such as `webhook 1`. */
  readonly destination: string;
  readonly events: readonly NotificationEvent[];
  /** Absent for all jobs. */
  readonly jobs?: readonly string[] | undefined;
}
