// Errors with which a handler overrides its job's retry policy.
import type { CitrineError } from "../common/errors.ts";
import { type Duration, formatDuration, parseDuration } from "../time/zone/duration.ts";

/** Fails the fire at once, whatever retries remain. */
export class NonRetryableError extends Error {
  override readonly name: string = "NonRetryableError";
  readonly retryAfterMs = false;
}

/** Fails this attempt and sets the delay before the next, as for an HTTP `Retry-After` header. */
export class RetryAfterError extends Error {
  override readonly name: string = "RetryAfterError";
  readonly retryAfterMs: number;

  constructor(delay: Duration, message?: string, options?: ErrorOptions) {
    const retryAfterMs = parseDuration(delay, ["delay"]);
    super(message ?? `The handler asked for a retry after ${formatDuration(retryAfterMs)}.`, options);
    this.retryAfterMs = retryAfterMs;
  }
}

/** Also matches by name, since the error may come from a worker thread or from another copy of this package. */
export function getRetryOverride(thrown: unknown): number | false | undefined {
  if (thrown instanceof NonRetryableError || thrown instanceof RetryAfterError) return thrown.retryAfterMs;
  const { name, retryAfterMs } = (thrown ?? {}) as Partial<RetryAfterError>;
  if (name === "NonRetryableError" || (name === "CitrineError" && (retryAfterMs as unknown) === false)) return false;
  return name === "RetryAfterError" && Number.isSafeInteger(retryAfterMs) ? retryAfterMs : undefined;
}

/** Makes one of Citrine's own errors fail the fire at once. */
export function markNonRetryable(error: CitrineError): CitrineError {
  return Object.assign(error, { retryAfterMs: false });
}
