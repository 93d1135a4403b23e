import type { IncomingMessage } from "node:http";
import type { Transform } from "node:stream";
import { finished } from "node:stream/promises";
import { createBrotliDecompress, createUnzip, createZstdDecompress } from "node:zlib";
import { CitrineError, getErrorMessage } from "../common/errors.ts";
import {
  describeStatus,
  getRetryAfterMs,
  type HttpRequest,
  isSuccessStatus,
  parseHttpUrl,
  sendHttpRequest,
} from "../common/http-client.ts";
import type { Fire } from "../model/fire.ts";
import { RetryAfterError } from "../model/retry-errors.ts";
import { Secrets } from "../secrets/secrets.ts";
import { withTimeout } from "../time/clock/timeout.ts";
import { parseDuration } from "../time/zone/duration.ts";
import { HEADER_VALUE_PATTERN, HEADER_VALUE_RULE, type HttpOptions, httpOptions, parseOptions } from "./options.ts";
import { captureTail, omitNullish } from "./output-tail.ts";

const DECODERS_BY_ENCODING = new Map<string, () => Transform>([
  ["gzip", createUnzip],
  ["deflate", createUnzip],
  ["br", createBrotliDecompress],
  ["zstd", createZstdDecompress],
]);

/** Sends the request in `fire.options`. A status outside 200–299 fails the attempt. */
export async function httpHandler(fire: Fire): Promise<void> {
  const options = parseOptions(httpOptions, fire.options);
  const timeoutMs = parseDuration(options.timeout ?? "5m", ["timeout"]);
  const secrets = new Secrets();
  secrets.recordLiterals(options);
  const url = parseHttpUrl(secrets.resolve(options.url, "url"));
  if (!url) {
    throw new CitrineError(
      "INVALID_OPTIONS",
      `url must resolve to an http:// or https:// URL; received ${secrets.redact(options.url)}.`,
    );
  }
  const timeout = new AbortController();
  const signal = AbortSignal.any([fire.signal, timeout.signal]);
  const exchange = sendHttpRequest(url, { ...buildRequest(options, fire, secrets), signal }).then((response) =>
    readBody(response, fire, secrets, signal),
  );
  const formatFailure = (cause: string): string => secrets.redact(`The request failed: ${cause}.`);
  const response = await withTimeout(exchange, timeoutMs, () => {
    timeout.abort(new Error(`no complete response within ${timeoutMs / 1000} s. Increase http.timeout`));
    return exchange;
  }).catch((error) => {
    fire.signal.throwIfAborted();
    throw new CitrineError("HTTP_FAILED", formatFailure(getErrorMessage(timeout.signal.reason ?? error)));
  });
  if (isSuccessStatus(response)) return;
  const message = formatFailure(describeStatus(response));
  const retryAfterMs = getRetryAfterMs(response);
  if (retryAfterMs === undefined) throw new CitrineError("HTTP_FAILED", message);
  throw Object.assign(new RetryAfterError(retryAfterMs, message), { code: "HTTP_FAILED" });
}

/** Notes the status and the tail of the body, even of an incomplete one. */
async function readBody(
  response: IncomingMessage,
  fire: Fire,
  secrets: Secrets,
  signal: AbortSignal,
): Promise<IncomingMessage> {
  const decoder = DECODERS_BY_ENCODING.get(response.headers["content-encoding"]?.toLowerCase() ?? "")?.();
  // The status decides the outcome, so a body that cannot be decoded is discarded.
  decoder?.on("error", () => {}).on("unpipe", () => response.resume());
  const getBody = captureTail(decoder ? response.pipe(decoder) : response, secrets);
  try {
    await finished(response, { signal });
    if (decoder) await finished(decoder, { signal }).catch(() => signal.throwIfAborted());
    return response;
  } finally {
    decoder?.destroy();
    fire.note(omitNullish({ status: response.statusCode, body: getBody() }));
  }
}

function buildRequest(options: HttpOptions, fire: Fire, secrets: Secrets): Omit<HttpRequest, "signal"> {
  const body = buildBody(options, fire, secrets);
  const headers: Record<string, string> = { "idempotency-key": encodeURI(fire.id) };
  if (body !== undefined)
    headers["content-type"] = typeof options.body === "string" ? "text/plain; charset=utf-8" : "application/json";
  for (const [name, template] of Object.entries(options.headers ?? {})) {
    const value = secrets.resolve(template, `headers.${name}`);
    if (!HEADER_VALUE_PATTERN.test(value))
      throw new CitrineError("INVALID_OPTIONS", `The resolved value of headers.${name} ${HEADER_VALUE_RULE}.`);
    headers[name.toLowerCase()] = value;
  }
  return { method: options.method ?? (body === undefined ? "GET" : "POST"), headers, body };
}

function buildBody({ body, sendData }: HttpOptions, fire: Fire, secrets: Secrets): string | undefined {
  // Anyone who can enqueue sets the data, so its references are never resolved.
  if (sendData) return JSON.stringify(fire.data ?? {});
  if (typeof body === "string") return secrets.resolve(body, "body");
  return JSON.stringify(body, (_, value) => (typeof value === "string" ? secrets.resolve(value, "body") : value));
}
