// Validates the `notify` option. Addresses keep their `${NAME}` references until a notification is sent.
import type { InputPath } from "../../common/errors.ts";
import { createInputError, formatValue, validateEnum, validateFields } from "../../common/validation.ts";
import { hasReference } from "../../secrets/references.ts";
import { type Duration, formatDuration, parseDuration } from "../../time/zone/duration.ts";
import { type Key, toId } from "../keys.ts";
import { type AlertPolicy, type AlertRoute, NOTIFICATION_EVENTS, type NotificationEvent } from "../monitor-records.ts";

/** The recipients and the SMTP server of a notification rule. */
export interface MailInput {
  /** The recipient's address, or a list of addresses. */
  to: string | readonly string[];
  /** Default: `citrine@` and the host name. */
  from?: string | undefined;
  /** Such as `smtp://user:password@host:587`. */
  smtp: string;
}

/** Has `webhook`, `mail` or both. Their strings may contain `${NAME}` references to environment variables. */
export interface NotificationRule {
  /** Default: all events. */
  on?: NotificationEvent | readonly NotificationEvent[] | undefined;
  /** Default: all jobs. */
  jobs?: Key | readonly Key[] | undefined;
  /** An `http://` or `https://` URL, which receives each notification as a JSON POST. */
  webhook?: string | undefined;
  /** Sends each notification over SMTP. A rule needs `webhook`, `mail` or both. */
  mail?: MailInput | undefined;
}

/** The options of `Scheduler.open` that configure notifications. */
export interface NotificationOptions {
  /** Where failures, missed runs, overdue jobs and recoveries are reported. */
  notify?: readonly NotificationRule[] | undefined;
  /** The minimum time between notifications of one event for one job. Default: 1 h. */
  reminderInterval?: Duration | undefined;
}

export type Destination = { readonly name: string } & ({ readonly webhook: string } | { readonly mail: MailInput });

export interface NotificationSettings {
  /** Undefined without rules. */
  readonly policy: AlertPolicy | undefined;
  readonly destinations: readonly Destination[];
}

const RULE_FIELDS = new Set(["on", "jobs", "webhook", "mail"]);
const MAIL_FIELDS = new Set(["to", "from", "smtp"]);
const MAX_RULES = 100;
const MIN_REMINDER_INTERVAL_MS = 1000;
const URL_FORMATS = {
  webhook: { pattern: /^https?:\/\/[^\s/]/i, example: "https://hooks.example.com/alerts" },
  smtp: { pattern: /^smtps?:\/\/[^\s/]/i, example: "smtp://user:password@host:587 or smtps://host" },
};

/** The message omits the value, since such a URL is usually a secret. */
export function validateUrl(value: unknown, field: keyof typeof URL_FORMATS, path: InputPath = []): string {
  const { pattern, example } = URL_FORMATS[field];
  if (typeof value === "string" && pattern.test(value.trim()) && URL.canParse(value)) return value.trim();
  throw createInputError(
    [...path, field],
    `${field} must be a URL such as ${example}, with special characters in a password percent-encoded.`,
  );
}

function validateUrlTemplate(value: unknown, field: keyof typeof URL_FORMATS, path: InputPath): string {
  return typeof value === "string" && hasReference(value) ? value : validateUrl(value, field, path);
}

function validateAddress(value: unknown, field: "to" | "from", path: InputPath): string {
  if (typeof value === "string" && (hasReference(value) || /^[^\r\n@]+@[^\r\n]+$/.test(value))) return value;
  throw createInputError(
    [...path, field],
    `${field} must be a mail address such as ops@example.com; received ${formatValue(value)}.`,
  );
}

function toNonEmptyArray<T>(value: T | readonly T[], path: InputPath): T[] {
  const items = [value].flat() as T[];
  if (items.length > 0) return items;
  throw createInputError(path, `${path.at(-1)} must not be empty.`);
}

function parseMail(mail: MailInput, path: InputPath): MailInput {
  validateFields(mail, MAIL_FIELDS, "mail", path);
  return {
    to: toNonEmptyArray(mail.to, [...path, "to"]).map((address) => validateAddress(address, "to", path)),
    from: mail.from === undefined ? undefined : validateAddress(mail.from, "from", path),
    smtp: validateUrlTemplate(mail.smtp, "smtp", path),
  };
}

export function parseNotificationOptions({ notify = [], reminderInterval }: NotificationOptions): NotificationSettings {
  if (!Array.isArray(notify) || notify.length > MAX_RULES)
    throw createInputError(["notify"], `notify must be an array of at most ${MAX_RULES} rules.`);
  const reminderIntervalMs = parseDuration(reminderInterval ?? "1h", ["reminderInterval"]);
  if (reminderIntervalMs < MIN_REMINDER_INTERVAL_MS) {
    throw createInputError(
      ["reminderInterval"],
      `reminderInterval must be at least 1 second; received ${formatDuration(reminderIntervalMs)}.`,
    );
  }
  const destinations: Destination[] = [];
  const routes: AlertRoute[] = [];
  for (const [index, rule] of (notify as readonly NotificationRule[]).entries()) {
    const path = ["notify", index];
    if (typeof rule === "string")
      throw createInputError(path, "A notification rule must be an object: { webhook: URL }.");
    validateFields(rule, RULE_FIELDS, "a notification rule", path);
    const { on = NOTIFICATION_EVENTS, webhook, mail } = rule;
    if (webhook === undefined && mail === undefined)
      throw createInputError(path, "A notification rule requires webhook or mail.");
    const events = toNonEmptyArray(on, [...path, "on"]).map((event) =>
      validateEnum(event, NOTIFICATION_EVENTS, [...path, "on"]),
    );
    const jobs =
      rule.jobs === undefined
        ? undefined
        : toNonEmptyArray(rule.jobs, [...path, "jobs"]).map((key) => toId(key, "jobs"));
    // A name that omits the address lets waiting notifications reach a corrected one.
    const addDestination = (kind: string, target: { webhook: string } | { mail: MailInput }): void => {
      const name = `${kind} ${destinations.filter((other) => kind in other).length + 1}`;
      destinations.push({ name, ...target });
      routes.push({ destination: name, events, jobs });
    };
    if (webhook !== undefined) addDestination("webhook", { webhook: validateUrlTemplate(webhook, "webhook", path) });
    if (mail !== undefined) addDestination("mail", { mail: parseMail(mail, [...path, "mail"]) });
  }
  return { destinations, policy: routes.length > 0 ? { reminderIntervalMs, routes } : undefined };
}
