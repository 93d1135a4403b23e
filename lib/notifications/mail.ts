import { addAbortListener } from "node:events";
import { Socket } from "node:net";
import { createTransport } from "nodemailer";
import { getErrorMessage } from "../common/errors.ts";
import { NonRetryableError } from "../model/retry-errors.ts";
import { formatHeadline, type Notification } from "./notification.ts";

export interface ResolvedMail {
  readonly to: string[];
  readonly from: string | undefined;
  readonly smtp: URL;
}

const LOOPBACK_HOST_PATTERN = /^(localhost|127(\.\d+){3}|\[::1\])$/i;

export async function sendMail(mail: ResolvedMail, notification: Notification, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted();
  const url = new URL(mail.smtp);
  // A local relay usually has a self-signed certificate. Over a network, a password must not travel unencrypted.
  const isLoopback = LOOPBACK_HOST_PATTERN.test(url.hostname);
  const defaults = { "tls.rejectUnauthorized": !isLoopback, requireTLS: !isLoopback && url.password !== "" };
  for (const [name, value] of Object.entries(defaults))
    if (!url.searchParams.has(name)) url.searchParams.set(name, String(value));
  // The transport has no abort method, so it gets a socket that can be destroyed.
  const socket = new Socket().on("error", () => {});
  const aborted = Promise.withResolvers<never>();
  using _abortListener = addAbortListener(signal, () => {
    aborted.reject(signal.reason);
    socket.destroy();
  });
  const sent = createTransport({ url: url.href, socket }).sendMail({
    from: mail.from ?? `citrine@${notification.host}`,
    to: mail.to,
    subject: `[Citrine] ${formatHeadline(notification)}`,
    text: formatBody(notification),
    date: new Date(notification.at),
    messageId: `<${notification.id}@citrine.invalid>`,
    headers: { "Auto-Submitted": "auto-generated" },
  });
  const { rejected } = await Promise.race([sent, aborted.promise]).catch((error) => {
    const isContentRejected = error.code === "EMESSAGE" && error.responseCode >= 500;
    throw isContentRejected ? new NonRetryableError(getErrorMessage(error)) : error;
  });
  if (rejected.length > 0)
    throw new NonRetryableError(`the server rejected ${rejected.join(", ")}, and accepted the other recipients`);
}

function formatBody(notification: Notification): string {
  const { event, error, output, host, at, scheduledAt, fireId } = notification;
  const fields = Object.entries({ Host: host, Time: at, "Scheduled at": scheduledAt, Fire: fireId })
    .filter(([, value]) => value !== undefined)
    .map(([label, value]) => `${label}: ${value}`);
  const isRecovery = event === "recovered";
  const paragraphs = [
    `${formatHeadline(notification)}.`,
    error && (isRecovery ? `The last problem was: ${error}` : error),
    fields.join("\n"),
    output && `End of the ${isRecovery ? "failed run's " : ""}output:\n\n${output}`,
  ];
  return `${paragraphs.filter(Boolean).join("\n\n")}\n`;
}
