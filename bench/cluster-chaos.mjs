// Runs three nodes on a temporary PostgreSQL under SIGKILL, SIGSTOP and database crashes. Exits 1 on any violation.
// Usage: npm run build && node bench/cluster-chaos.mjs [occurrences] [seconds] [concurrency] [seed]
import { randomInt } from "node:crypto";
import { runChaos } from "../spec/support/cluster/chaos.ts";
import { startPostgres } from "../spec/support/postgres.ts";

const [occurrenceCount = 100_000, seconds = 100, concurrency, seed = randomInt(2 ** 31)] = process.argv
  .slice(2)
  .map(Number);
console.log({ seed, occurrenceCount });
const result = await runChaos(await startPostgres(), {
  seed,
  occurrenceCount,
  durationMs: seconds * 1000,
  leaseMs: 10_000,
  faultIntervalMs: seconds * 40,
  concurrency,
});
console.log(result);
process.exitCode = Object.values(result.violations).some((count) => count !== 0) ? 1 : 0;
