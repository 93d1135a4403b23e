// No label contains a trigger name, and `JobMetrics` limits the job names, so the number of series is bounded.
import { Counter, Gauge, Histogram, Registry } from "prom-client";
import type { Broker } from "../../brokers/broker.ts";
import { TO_ANY, TO_MANAGERS } from "../../dispatch/protocol.ts";
import { ATTEMPT_OUTCOMES, SKIP_REASONS } from "../../model/records.ts";
import { withTimeout } from "../../time/clock/timeout.ts";
import type { AdminDependencies, AnyScheduler } from "../dependencies.ts";
import { getOverallHealth, READ_TIMEOUT_MS } from "./health.ts";
import { JobMetrics } from "./job-metrics.ts";

const DURATION_BUCKETS_SECONDS = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800, 7200];
const SYNC_BUCKETS_SECONDS = [0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5];
/** ActiveMQ has to read messages to count them. */
const BACKLOG_CACHE_TTL_MS = 30_000;

type Samples = [labels: Record<string, string>, value: number][];

export function createMetrics(dependencies: AdminDependencies): Registry {
  const registry = new Registry();
  const { scheduler, manager } = dependencies;
  addEventMetrics(registry, scheduler);
  new JobMetrics(registry, scheduler);

  addGauge(registry, "citrine_healthy", "1 if /health returns 200.", [], async () => [
    [{}, Number(getOverallHealth(dependencies).ok)],
  ]);
  addGauge(registry, "citrine_triggers", "Triggers in the store.", ["state"], async () => {
    const { active, removed } = await scheduler.stats();
    return toSamples("state", { active, removed });
  });
  addGauge(registry, "citrine_fires_under_way", "Running and pending fires.", ["state"], async () => {
    const { running, pending } = await scheduler.stats();
    return toSamples("state", { running, pending });
  });
  addGauge(registry, "citrine_broker_connected", "1 if the broker is connected.", [], async () => {
    const { broker } = getOverallHealth(dependencies);
    return broker ? [[{}, Number(broker.connected)]] : [];
  });
  addGauge(registry, "citrine_live_hosts", "Agent hosts that are alive.", [], async () =>
    manager ? [[{}, (await manager.status()).hosts.filter((host) => host.alive).length]] : [],
  );
  const readBacklog = manager?.broker ? createBacklogReader(manager.broker, scheduler) : async () => [];
  addGauge(registry, "citrine_broker_backlog", "Messages queued in the broker.", ["queue"], readBacklog);
  return registry;
}

function addEventMetrics(registry: Registry, scheduler: AnyScheduler): void {
  const registers = [registry];
  const addCounter = (name: string, help: string, label: string, values: readonly string[]): Counter => {
    const counter = new Counter({ name, help, labelNames: [label], registers });
    // A series that first appears at 1 shows no increase, so an alert would miss the first failure.
    for (const value of values) counter.inc({ [label]: value }, 0);
    return counter;
  };
  const addHistogram = (name: string, help: string, buckets: number[]) =>
    new Histogram({ name, help, buckets, registers });

  const fires = addCounter("citrine_fires_total", "Attempts that ended on this node.", "outcome", ATTEMPT_OUTCOMES);
  const skips = addCounter("citrine_skips_total", "Occurrences that did not run.", "reason", SKIP_REASONS);
  const lateness = addHistogram(
    "citrine_lateness_seconds",
    "Delay from a fire's due time to its start.",
    DURATION_BUCKETS_SECONDS,
  );
  const runTime = addHistogram("citrine_run_seconds", "Duration of attempts.", DURATION_BUCKETS_SECONDS);
  const syncTime = addHistogram(
    "citrine_sync_seconds",
    "Duration of the store's syncs or commits.",
    SYNC_BUCKETS_SECONDS,
  );

  scheduler.on("fired", (event) => {
    // A backfill's due times are in the past by design.
    if (event.fire.cause !== "backfill") lateness.observe(event.lateness / 1000);
  });
  scheduler.on("completed", ({ outcome, duration }) => {
    if (outcome === "skipped") return;
    fires.inc({ outcome });
    runTime.observe(duration / 1000);
  });
  scheduler.on("skipped", ({ reason, count }) => skips.inc({ reason }, count));
  scheduler.on("synced", ({ duration }) => syncTime.observe(duration / 1000));
}

function toSamples(label: string, values: Record<string, number>): Samples {
  return Object.entries(values).map(([name, value]) => [{ [label]: name }, value]);
}

/** If `readSamples` rejects or times out, this gauge has no series and the scrape still returns the others. */
function addGauge(
  registry: Registry,
  name: string,
  help: string,
  labelNames: string[],
  readSamples: () => Promise<Samples>,
): void {
  const gauge: Gauge = new Gauge({
    name,
    help,
    labelNames,
    registers: [registry],
    async collect() {
      const samples = await withTimeout(readSamples(), READ_TIMEOUT_MS, () => []).catch(() => []);
      gauge.reset();
      // `reset` sets a gauge without labels to zero instead of removing its series.
      gauge.remove({});
      for (const [labels, value] of samples) gauge.set(labels, value);
    },
  });
}

function createBacklogReader(broker: Broker, { clock }: AnyScheduler): () => Promise<Samples> {
  let cache: { readAt: number; samples: Promise<Samples> } | undefined;
  const readBacklog = (): Promise<Samples> =>
    Promise.all([TO_ANY, TO_MANAGERS].map(async ({ name }) => [{ queue: name }, await broker.backlog(name)]));
  return () => {
    if (!cache || clock.monotonic() - cache.readAt >= BACKLOG_CACHE_TTL_MS)
      cache = { readAt: clock.monotonic(), samples: readBacklog() };
    return cache.samples;
  };
}
