// Sends webhooks and pings.
import {
  describeStatus,
  getRetryAfterMs,
  type HttpRequest,
  isSuccessStatus,
  parseHttpUrl,
  sendHttpRequest,
} from "../common/http-client.ts";
import { NonRetryableError, RetryAfterError } from "../model/retry-errors.ts";
import type { Secrets } from "../secrets/secrets.ts";
import type { Ping } from "../transitions/monitoring/pings.ts";
import type { Notification } from "./notification.ts";

/** These statuses reject one request. Any other may apply to all, until the receiver or its URL is repaired. */
const REJECTION_STATUSES = new Set([400, 413, 422]);
const SLACK_ESCAPES: Record<string, string> = { "&": "&amp;", "<": "&lt;", ">": "&gt;" };

export function postWebhook(url: URL, notification: Notification, signal: AbortSignal): Promise<void> {
  // Slack reads <…> in text as a link or a mention.
  const text = notification.text.replace(/[&<>]/g, (character) => SLACK_ESCAPES[character] as string);
  const headers = { "content-type": "application/json", "idempotency-key": notification.id };
  return sendAndCheckStatus(url, { method: "POST", headers, body: JSON.stringify({ ...notification, text }), signal });
}

export async function sendPing(ping: Ping, secrets: Secrets, signal: AbortSignal): Promise<void> {
  const url = parseHttpUrl(secrets.resolve(ping.url, "ping"));
  if (!url) throw new NonRetryableError(`ping must resolve to an http:// or https:// URL; received ${ping.url}`);
  if (ping.signal !== "success") url.pathname = `${url.pathname.replace(/\/$/, "")}/${ping.signal}`;
  await sendAndCheckStatus(url, { method: "GET", signal });
}

async function sendAndCheckStatus(url: URL, request: HttpRequest): Promise<void> {
  const response = await sendHttpRequest(url, request);
  response.destroy();
  if (isSuccessStatus(response)) return;
  // The location of a redirect usually repeats the URL's path, which is a secret.
  const message = describeStatus({ ...response, headers: {} });
  if (REJECTION_STATUSES.has(response.statusCode as number)) throw new NonRetryableError(message);
  throw new RetryAfterError(getRetryAfterMs(response) ?? 0, message);
}
