// One HTTP exchange, for the http job, webhooks and pings. `fetch` would time out after five minutes regardless of the
// caller's timeout, and rejects URLs that contain credentials.
import { addAbortListener } from "node:events";
import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import type { Duplex } from "node:stream";

export interface HttpRequest {
  readonly method: string;
  /** With lowercase names. */
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: string | undefined;
  /** Ends the request, and then the response stream, with the signal's reason. */
  readonly signal: AbortSignal;
}

const MAX_RETRY_AFTER_MS = 24 * 3_600_000;

export function parseHttpUrl(text: string): URL | undefined {
  const url = URL.parse(text);
  return url?.protocol === "http:" || url?.protocol === "https:" ? url : undefined;
}

/** Resolves once the response headers have arrived. The caller must consume or destroy the response. */
export function sendHttpRequest(url: URL, { method, headers, body, signal }: HttpRequest): Promise<IncomingMessage> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const client = url.protocol === "https:" ? https : http;
    // The global agent's options include Node's proxy settings. Its pool is not used, because the server may have closed
    // a pooled connection.
    const { options } = client.globalAgent as { options?: https.AgentOptions };
    const agent = new client.Agent({ ...options, keepAlive: false, timeout: undefined });
    // A request that waits for a proxy's tunnel has no socket yet, so destroying it would neither close nor emit anything.
    const createConnection = agent.createConnection.bind(agent);
    let socket: Duplex | null | undefined;
    agent.createConnection = (...args) => {
      socket = createConnection(...args);
      return socket;
    };
    const contentLength = body === undefined ? {} : { "content-length": Buffer.byteLength(body) };
    const request = client.request(url, {
      method,
      agent,
      headers: { "user-agent": "citrine", ...contentLength, ...headers },
    });
    const abortListener = addAbortListener(signal, () => {
      request.destroy(signal.reason);
      socket?.destroy();
      reject(signal.reason);
    });
    request.on("response", resolve).on("error", reject);
    request.on("close", () => {
      abortListener[Symbol.dispose]();
      reject(new Error("the connection closed without a response"));
    });
    for (const event of ["upgrade", "connect"] as const) {
      request.on(event, (response: IncomingMessage) => {
        reject(new Error(`${describeStatus(response)}, and switching protocols is not supported`));
        response.socket.destroy();
      });
    }
    request.end(body);
  });
}

export const isSuccessStatus = ({ statusCode = 0 }: IncomingMessage): boolean => statusCode >= 200 && statusCode < 300;

export function describeStatus(response: Pick<IncomingMessage, "statusCode" | "statusMessage" | "headers">): string {
  const {
    statusCode = 0,
    statusMessage,
    headers: { location },
  } = response;
  const isRedirect = statusCode >= 300 && statusCode < 400 && location;
  const redirect = isRedirect ? `. Redirects are not followed; the location is ${location}` : "";
  return `the server responded with ${statusCode} ${statusMessage}`.trimEnd() + redirect;
}

/** Returns the delay that a 429 or 503 response asks for, up to a day. */
export function getRetryAfterMs({ statusCode, headers }: IncomingMessage): number | undefined {
  const value = headers["retry-after"];
  if (value === undefined || (statusCode !== 429 && statusCode !== 503)) return undefined;
  // A date is relative to the server's clock, which may differ from this one.
  const delayMs = /^\d+$/.test(value)
    ? Number(value) * 1000
    : parseHttpDate(value) - (parseHttpDate(headers.date ?? "") || Date.now());
  return Number.isNaN(delayMs) ? undefined : Math.min(Math.max(delayMs, 0), MAX_RETRY_AFTER_MS);
}

/** All three formats begin with the weekday. The asctime format omits the zone, which is GMT. */
function parseHttpDate(text: string): number {
  return /^[A-Z][a-z]{2,8},? /.test(text) ? Date.parse(text.replace(/( GMT)?$/, " GMT")) : Number.NaN;
}
