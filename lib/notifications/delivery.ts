// One delivery attempt. The transports are loaded on first use.
import { getErrorMessage } from "../common/errors.ts";
import { type Destination, validateUrl } from "../model/input/notification-rules.ts";
import { redactThrown } from "../secrets/redact-value.ts";
import { Secrets } from "../secrets/secrets.ts";
import type { Ping } from "../transitions/monitoring/pings.ts";
import type { ResolvedMail } from "./mail.ts";
import type { Notification } from "./notification.ts";

const WEBHOOK_TIMEOUT_MS = 10_000;
const MAIL_TIMEOUT_MS = 30_000;

type ResolvedDestination = { readonly webhook: URL } | { readonly mail: ResolvedMail };

/** Throws if a reference is unset or does not resolve to a URL. `secrets` records the credentials. */
export function resolveDestination(destination: Destination, secrets: Secrets): ResolvedDestination {
  const resolveUrl = (template: string, field: "webhook" | "smtp"): URL => {
    secrets.recordLiterals(template);
    return new URL(validateUrl(secrets.resolveUrl(template, field), field));
  };
  if ("webhook" in destination) return { webhook: resolveUrl(destination.webhook, "webhook") };
  const { to, from, smtp } = destination.mail;
  return {
    mail: {
      to: [to].flat().map((address) => secrets.resolve(address, "to")),
      from: from && secrets.resolve(from, "from"),
      smtp: resolveUrl(smtp, "smtp"),
    },
  };
}

/** Rejects with a `NonRetryableError` if the receiver rejected this one notification. */
export function deliverNotification(
  destination: Destination,
  createNotification: (secrets: Secrets) => Notification,
  closed?: AbortSignal,
): Promise<void> {
  return runDelivery("mail" in destination ? MAIL_TIMEOUT_MS : WEBHOOK_TIMEOUT_MS, closed, async (secrets, signal) => {
    const resolved = resolveDestination(destination, secrets);
    const notification = createNotification(secrets);
    if ("mail" in resolved) await (await import("./mail.ts")).sendMail(resolved.mail, notification, signal);
    else await (await import("./http.ts")).postWebhook(resolved.webhook, notification, signal);
  });
}

export function deliverPing(ping: Ping, closed: AbortSignal): Promise<void> {
  return runDelivery(WEBHOOK_TIMEOUT_MS, closed, async (secrets, signal) =>
    (await import("./http.ts")).sendPing(ping, secrets, signal),
  );
}

/** Applies the timeout, and redacts the error. */
async function runDelivery(
  timeoutMs: number,
  closed: AbortSignal | undefined,
  send: (secrets: Secrets, signal: AbortSignal) => Promise<void>,
): Promise<void> {
  const secrets = new Secrets();
  const timeout = AbortSignal.timeout(timeoutMs);
  try {
    await send(secrets, closed ? AbortSignal.any([closed, timeout]) : timeout);
  } catch (error) {
    if (timeout.aborted) throw new Error(`no response within ${timeoutMs / 1000} s`);
    // Connecting to a host with several addresses fails with an AggregateError that has no message.
    throw redactThrown(error instanceof AggregateError ? new Error(getErrorMessage(error)) : error, secrets);
  }
}
