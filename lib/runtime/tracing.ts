// OpenTelemetry spans, named by the messaging conventions. The API package is loaded only once an SDK has registered.

import type * as OpenTelemetry from "@opentelemetry/api";
import { getErrorMessage } from "../common/errors.ts";
import { loadOpenTelemetry } from "../common/lazy-packages.cjs";
import type { ParsedFire } from "../model/input/enqueue-input.ts";
import type { FireRecord } from "../model/records.ts";

/** Where every copy of the API package, version 1, keeps what is registered. */
const API_GLOBAL = Symbol.for("opentelemetry.js.api.1");
/** SDKs drop the links beyond this by default. */
const MAX_LINKS = 128;

let loadedApi: typeof OpenTelemetry | undefined;

export function isTracing(): boolean {
  return (
    (globalThis as { [API_GLOBAL]?: { trace?: unknown } })[API_GLOBAL]?.trace !== undefined && loadApi() !== undefined
  );
}

/** An agent that instruments the process may bring its own copy of the package, which cannot be resolved from here. */
let isApiMissing = false;

function loadApi(): typeof OpenTelemetry | undefined {
  if (!isApiMissing) loadedApi ??= loadOpenTelemetry() as typeof OpenTelemetry | undefined;
  isApiMissing = loadedApi === undefined;
  return loadedApi;
}

function toTraceParent({ traceId, spanId, traceFlags }: OpenTelemetry.SpanContext): string {
  return `00-${traceId}-${spanId}-${traceFlags.toString(16).padStart(2, "0")}`;
}

function parseTraceParent(traceParent: string): OpenTelemetry.SpanContext {
  const [, traceId = "", spanId = "", flags = "0"] = traceParent.split("-");
  return { traceId, spanId, traceFlags: Number.parseInt(flags, 16), isRemote: true };
}

function getAttributes(
  operation: string,
  type: "send" | "process",
  destination: string | undefined,
  id: string | undefined,
): OpenTelemetry.Attributes {
  return {
    "messaging.system": "citrine",
    "messaging.operation.name": operation,
    "messaging.operation.type": type,
    "messaging.destination.name": destination,
    "messaging.message.id": id,
  };
}

function runInSpan<R>(
  name: string,
  options: OpenTelemetry.SpanOptions,
  parent: OpenTelemetry.Context,
  run: (span: OpenTelemetry.Span) => R | Promise<R>,
): Promise<R> {
  const api = loadedApi as typeof OpenTelemetry;
  return api.trace.getTracer("citrine-scheduler").startActiveSpan(name, options, parent, async (span) => {
    try {
      return await run(span);
    } catch (error) {
      span.recordException(Error.isError(error) ? error : getErrorMessage(error));
      span.setAttribute("error.type", Error.isError(error) ? error.name : "_OTHER");
      span.setStatus({ code: api.SpanStatusCode.ERROR, message: getErrorMessage(error) });
      throw error;
    } finally {
      span.end();
    }
  });
}

/** Call only if `isTracing`. `enqueue` receives the fires with the producer span's context. */
export function traceEnqueue(
  fires: readonly ParsedFire[],
  enqueue: (fires: ParsedFire[]) => Promise<unknown>,
): Promise<unknown> {
  const api = loadedApi as typeof OpenTelemetry;
  const job = fires.every((fire) => fire.job === fires[0]?.job) ? fires[0]?.job : undefined;
  const attributes = getAttributes("send", "send", job, undefined);
  if (fires.length !== 1) attributes["messaging.batch.message_count"] = fires.length;
  return runInSpan(
    job === undefined ? "send" : `send ${job}`,
    { kind: api.SpanKind.PRODUCER, attributes },
    api.context.active(),
    async (span) => {
      const traceParent = toTraceParent(span.spanContext());
      const result = await enqueue(fires.map((fire) => ({ ...fire, traceParent })));
      if (fires.length === 1) span.setAttribute("messaging.message.id", String(result));
      return result;
    },
  );
}

/** Call only if `isTracing`. The span is a child of the producer's, and links to it, to the previous attempt and to `upstreams`. */
export function traceAttempt(
  fire: FireRecord,
  upstreams: readonly (string | undefined)[],
  run: (traceParent: string) => unknown,
): Promise<unknown> {
  const api = loadedApi as typeof OpenTelemetry;
  const { producer, lastAttempt } = fire.trace ?? {};
  const destination = fire.job ?? fire.handler;
  const links = [producer, lastAttempt, ...upstreams.slice(0, MAX_LINKS - 2)].flatMap((each) =>
    each ? { context: parseTraceParent(each) } : [],
  );
  const attributes = { ...getAttributes("process", "process", destination, fire.id), "citrine.attempt": fire.attempt };
  const parent = producer ? api.trace.setSpanContext(api.ROOT_CONTEXT, parseTraceParent(producer)) : api.ROOT_CONTEXT;
  return runInSpan(`process ${destination}`, { kind: api.SpanKind.CONSUMER, attributes, links }, parent, (span) =>
    run(toTraceParent(span.spanContext())),
  );
}

export function traceStep(fire: FireRecord, name: string, run: () => unknown): unknown {
  if (!isTracing()) return run();
  const api = loadedApi as typeof OpenTelemetry;
  const destination = fire.job ?? fire.handler;
  const attributes = { ...getAttributes("step", "process", destination, fire.id), "citrine.step.name": name };
  return runInSpan(`step ${name}`, { kind: api.SpanKind.CONSUMER, attributes }, api.context.active(), () => run());
}
