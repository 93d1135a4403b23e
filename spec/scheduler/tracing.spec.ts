import { context as contextApi, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { InMemorySpanExporter, SimpleSpanProcessor, TracerProvider } from "@opentelemetry/sdk-trace";
import { expect } from "chai";
import { defineJob } from "../../lib/index.ts";
import { closeTestContexts, createTestContext } from "../support/test-context.ts";

const part = defineJob({
  name: "part",
  retry: { attempts: 2, delay: "1m" },
  async run({ runStep, attempt }) {
    await runStep("load", () => 1);
    if (attempt === 1) throw new TypeError("first attempt");
  },
});
const total = defineJob({ name: "total", run() {} });

describe("OpenTelemetry", () => {
  afterEach(closeTestContexts);
  afterEach(() => {
    trace.disable();
    contextApi.disable();
  });

  it("links producer, attempt and step spans across a restart, a retry and a dependency", async () => {
    const exporter = new InMemorySpanExporter();
    const provider = new TracerProvider({ spanProcessors: [new SimpleSpanProcessor({ exporter })] });
    trace.setGlobalTracerProvider(provider);
    contextApi.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
    const context = await createTestContext(undefined, { jobs: [part, total] });
    const id = await trace
      .getTracer("app")
      .startActiveSpan("request", (span) =>
        context.scheduler.enqueue(part, {}, { delay: "1s" }).finally(() => span.end()),
      );
    await context.scheduler.enqueue(total, {}, { dependsOn: [id] });
    await context.restart();
    await context.advance("1h");
    await provider.forceFlush();

    const spans = exporter.getFinishedSpans();
    const getName = ({ spanId }) => spans.find((span) => span.spanContext().spanId === spanId).name;
    expect(
      spans.map(({ name, kind, parentSpanContext, links }) => [
        name,
        SpanKind[kind],
        parentSpanContext && getName(parentSpanContext),
        links.map((link) => getName(link.context)),
      ]),
    ).to.deep.equal([
      ["send part", "PRODUCER", "request", []],
      ["request", "INTERNAL", undefined, []],
      ["send total", "PRODUCER", undefined, []],
      ["step load", "CONSUMER", "process part", []],
      ["process part", "CONSUMER", "send part", ["send part"]],
      ["process part", "CONSUMER", "send part", ["send part", "process part"]],
      ["process total", "CONSUMER", "send total", ["send total", "process part"]],
    ]);
    expect(spans[4].status.code).to.equal(SpanStatusCode.ERROR);
    expect(spans[4].attributes).to.deep.include({
      "messaging.system": "citrine",
      "messaging.operation.type": "process",
      "messaging.destination.name": "part",
      "messaging.message.id": id,
      "error.type": "TypeError",
    });
  });

  it("stores no trace context without an SDK", async () => {
    const { scheduler } = await createTestContext(undefined, { jobs: [total] });
    const id = await scheduler.enqueue(total, {}, { delay: "1h" });
    expect(await scheduler.runQuery((view) => view.get("fires", id).trace)).to.equal(undefined);
  });
});
