// Builds the payload of a webhook or a mail from an alert.
import { hash } from "node:crypto";
import { hostname } from "node:os";
import { pluralize } from "../common/format.ts";
import { DEFAULT_GROUP, toKey } from "../model/keys.ts";
import type { NotificationEvent } from "../model/monitor-records.ts";
import type { Secrets } from "../secrets/secrets.ts";
import type { Alert } from "../transitions/monitoring/alerts.ts";
import { MAX_OUTPUT_LENGTH } from "../transitions/monitoring/causes.ts";
import { parseMonitorId } from "../transitions/monitoring/monitors.ts";

/** The JSON body of a webhook. Times are ISO 8601 strings. */
export interface Notification {
  /** One line. */
  text: string;
  event: NotificationEvent | "test";
  /** The name of the job or, for a run without a durable job, of its recurring trigger or else its handler. */
  job: string;
  group: string;
  /** The cause. For `recovered`, that of the incident that has ended. */
  error: string;
  /** The end of the run's output, or an empty string. */
  output: string;
  /** The number of failures, missed runs or passed deadlines since `since`. */
  count: number;
  /** The part of `count` that no earlier notification reported. */
  newCount: number;
  isReminder: boolean;
  since: string;
  at: string;
  fireId?: string | undefined;
  scheduledAt?: string | undefined;
  /** The host that sent it. */
  host: string;
  /** The same in every delivery attempt. */
  id: string;
}

const MAX_TEXT_LENGTH = 500;

const toIsoString = (time: number): string => new Date(time).toISOString();

export function toNotification({ id, monitor, event, at, incident }: Alert, secrets: Secrets): Notification {
  const { cause, count, notifiedCount } = incident;
  const subject = parseMonitorId(monitor);
  const { group, name } = subject.kind === "handler" ? { group: DEFAULT_GROUP, name: subject.id } : toKey(subject.id);
  const { output = "" } = cause;
  return addText({
    event,
    job: name,
    group,
    error: secrets.redact(cause.error),
    output: secrets.redact(output, Math.max(0, output.length - MAX_OUTPUT_LENGTH)).toWellFormed(),
    count,
    newCount: Math.max(0, count - notifiedCount),
    isReminder: event !== "recovered" && notifiedCount > 0,
    since: toIsoString(incident.since),
    at: toIsoString(at),
    fireId: cause.fire,
    scheduledAt: cause.scheduledAt === undefined ? undefined : toIsoString(cause.scheduledAt),
    host: hostname(),
    id: hash("sha256", id).slice(0, 32),
  });
}

export function createTestNotification(): Notification {
  const at = new Date().toISOString();
  return addText({
    ...{ event: "test", job: "test", group: DEFAULT_GROUP, error: "", output: "", count: 0, newCount: 0 },
    ...{ isReminder: false, since: at, at, host: hostname(), id: crypto.randomUUID().replaceAll("-", "") },
  });
}

function addText(fields: Omit<Notification, "text">): Notification {
  const hasCause = fields.event !== "recovered" && fields.event !== "test";
  const line = `${formatHeadline(fields)}${hasCause ? `: ${fields.error}` : "."}`.replace(/[\s\p{Cc}]+/gu, " ");
  const text = line.length > MAX_TEXT_LENGTH ? `${line.slice(0, MAX_TEXT_LENGTH - 1).toWellFormed()}…` : line;
  return { text, ...fields };
}

/** Such as `Job "backup" failed`. */
export function formatHeadline(notification: Omit<Notification, "text">): string {
  const { event, job, group, count, newCount, isReminder, host } = notification;
  const subject = `Job "${group === DEFAULT_GROUP ? job : `${group}/${job}`}"`;
  const total = `${count} since ${notification.since.replace(/\.\d+Z$/, "Z")}`;
  switch (event) {
    case "failed":
      return isReminder ? `${subject} failed ${pluralize(newCount, "more time")} (${total})` : `${subject} failed`;
    case "missed":
      return isReminder
        ? `${subject} missed ${pluralize(newCount, "more run")} (${total})`
        : `${subject} missed ${pluralize(count, "run")}`;
    case "overdue":
      return `${subject} is ${isReminder ? "still " : ""}overdue`;
    case "recovered":
      return `${subject} recovered after ${count > 0 ? pluralize(count, "failure") : "being overdue"}`;
    case "test":
      return `Test notification from Citrine on ${host}`;
  }
}
