import { hash } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import type { PostgresServer } from "../postgres.ts";
import { openCluster } from "./cluster.ts";

interface ChaosOptions {
  /** Determines the delays and the target of each fault. Process scheduling still varies between runs. */
  seed: number;
  occurrenceCount: number;
  /** The occurrences and the faults are spread over this time. */
  durationMs: number;
  /** A freeze lasts up to twice as long. */
  leaseMs: number;
  /** The mean delay between faults. */
  faultIntervalMs: number;
  concurrency?: number;
}

const OCCURRENCES_PER_REPEATING_TRIGGER = 20;

/**
 * Three nodes run one-shot and repeating triggers while they are killed and frozen, and the database crashes.
 * Returns the number of violations of each guarantee, and of faults of each kind.
 */
export async function runChaos(server: PostgresServer, options: ChaosOptions) {
  const { seed, occurrenceCount, durationMs, leaseMs, faultIntervalMs, concurrency } = options;
  let drawCount = 0;
  const getRandom = () => hash("sha256", `${seed} ${drawCount++}`, "buffer").readUInt32BE() / 2 ** 32;
  const cluster = await openCluster(server.url, { lease: leaseMs, concurrency, misfireThreshold: "1h" });
  try {
    const nodes = await Promise.all([0, 1, 2].map((index) => cluster.spawnNode(`node${index}`)));
    await cluster.scheduler.addJob({ name: "work", handler: "work", data: { durationMs: 20 } });
    const startTime = Date.now() + occurrenceCount / 20;
    const every = durationMs / OCCURRENCES_PER_REPEATING_TRIGGER;
    await cluster.scheduler.schedule([
      ...spreadOffsets(occurrenceCount / 2, durationMs).map((offsetMs, index) => ({
        name: `once${index}`,
        job: "work",
        at: startTime + offsetMs,
      })),
      ...spreadOffsets(occurrenceCount / 2 / OCCURRENCES_PER_REPEATING_TRIGGER, every).map((offsetMs, index) => ({
        name: `every${index}`,
        job: "work",
        startAt: startTime + offsetMs,
        every,
        repeat: OCCURRENCES_PER_REPEATING_TRIGGER - 1,
      })),
    ]);
    await Promise.all(nodes.map((node) => node.call("start")));

    const faultCounts = { kills: 0, freezes: 0, crashes: 0 };
    const resumptions: Promise<unknown>[] = [];
    const faultedNodes = new Set<string>();
    async function killNode(index: number) {
      nodes[index].child.kill("SIGKILL");
      faultedNodes.add(nodes[index].name);
      nodes[index] = await cluster.startNode(`replacement${faultCounts.kills++}`);
    }
    async function freezeNode(index: number) {
      const { child, name } = nodes[index];
      child.kill("SIGSTOP");
      faultedNodes.add(name);
      faultCounts.freezes++;
      resumptions.push(setTimeout(getRandom() * 2 * leaseMs).then(() => child.kill("SIGCONT")));
    }
    async function crashDatabase() {
      await server.stop("immediate");
      await server.start();
      faultCounts.crashes++;
    }
    const faults = [killNode, freezeNode, crashDatabase, killNode, freezeNode];
    for (let step = 0; step < faults.length || Date.now() < startTime + durationMs; step++) {
      await setTimeout(getRandom() * 2 * faultIntervalMs);
      await faults[step % faults.length](Math.floor(getRandom() * nodes.length));
    }
    await Promise.all(resumptions);
    await cluster.waitUntilDrained(45_000 + durationMs);

    const starts = cluster.getEvents("start");
    const endedOccurrences = new Set(cluster.getEvents("end").map(getOccurrenceKey));
    const repeated = [...Map.groupBy(starts, getOccurrenceKey).values()].filter((runs) => runs.length > 1);
    const countDistinct = (runs: typeof starts, field: string) => new Set(runs.map((run) => run[field])).size;
    const getSupersededRuns = (runs: typeof starts) => runs.toSorted((a, b) => a.attempt - b.attempt).slice(0, -1);
    return {
      violations: {
        lost: occurrenceCount - endedOccurrences.size,
        early: starts.filter(({ at, scheduledAt }) => at < scheduledAt).length,
        startedTwiceAsOneAttempt: repeated.filter((runs) => countDistinct(runs, "attempt") < runs.length).length,
        repeatedUnderAnotherId: repeated.filter((runs) => countDistinct(runs, "id") > 1).length,
        crashedNodes: nodes.filter(({ child }) => child.exitCode !== null).length,
      },
      ...faultCounts,
      repeated: repeated.length,
      /** Above 0 only if the machine is so busy that a node's lease expires. */
      recoveredFromHealthyNodes: repeated.flatMap(getSupersededRuns).filter(({ node }) => !faultedNodes.has(node))
        .length,
      logLines: cluster.getEvents("log").length,
    };
  } finally {
    await cluster.close();
  }
}

const getOccurrenceKey = ({ trigger, scheduledAt }) => `${trigger} ${scheduledAt}`;

/** Returns `count` evenly spaced offsets from 0 up to `spanMs`. */
const spreadOffsets = (count: number, spanMs: number) =>
  Array.from({ length: count }, (_, index) => Math.round((index / count) * spanMs));
