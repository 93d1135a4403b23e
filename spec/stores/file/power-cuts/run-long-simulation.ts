// The power-cut simulation at a length that is too slow for the specs.
//   node spec/stores/file/power-cuts/run-long-simulation.ts 1000000   checks that many crash points; a further argument is the first seed
//   node spec/stores/file/power-cuts/run-long-simulation.ts syncs     disables each sync in turn, and expects the simulation to fail
import { createRequire } from "node:module";
import { memoize } from "../../../../lib/common/memoize.ts";
import { SCHEDULE_FIXTURES } from "../version-1-fixtures.ts";
import { listSyncCallSites, simulatePowerCuts, simulateWithoutSyncs } from "./power-cut-simulation.ts";
import { recoveryCounts } from "./recovery-checker.ts";

/** Every crashed disk is loaded and compared with the model. The further checks take several times as long. */
const PROBABILITIES = { open: 0.02, deleteStateFile: 0.05 };
const SEEDS_PER_REPORT = 100;

/** Thousands of crashed disks share each snapshot, and the library's result depends only on the XML. */
function memoizeXmlParser() {
  const { prototype } = createRequire(import.meta.url)("fast-xml-parser").XMLParser;
  const { parse } = prototype;
  let parseCached: (xml: string) => unknown;
  prototype.parse = function (xml: string) {
    parseCached ??= memoize(200, parse.bind(this));
    return parseCached(xml);
  };
}

memoizeXmlParser();
const [argument = "1000000", firstSeed = "0"] = process.argv.slice(2);
if (argument === "syncs") {
  for (const site of await listSyncCallSites([0, 1, 2, 3])) {
    const failure = await simulateWithoutSyncs((other) => other === site, 100);
    console.log(`Without the sync at ${site}: ${failure ?? "NOTHING FAILED"}`);
    if (!failure) process.exitCode = 1;
  }
} else {
  // The seed reproduces a failure, and the simulated errors are cheaper without stack traces.
  Error.stackTraceLimit = 0;
  let [checkedCount, migratedCount] = [0, 0];
  for (let seed = Number(firstSeed); checkedCount < Number(argument); seed++) {
    // Two seeds in 25 start from a version 1 directory. One in seven has three restarts, and the others have one.
    const fixture = SCHEDULE_FIXTURES[seed % 25];
    const runCount = seed % 7 === 0 ? 4 : 2;
    const pointCount = await simulatePowerCuts(seed, { fixture, runCount, probabilities: PROBABILITIES });
    checkedCount += pointCount;
    if (fixture) migratedCount += pointCount;
    if ((seed + 1) % SEEDS_PER_REPORT > 0 && checkedCount < Number(argument)) continue;
    const { user, system } = process.cpuUsage();
    console.log(
      `Recovered from ${checkedCount} crash points of seeds ${firstSeed} to ${seed} (${migratedCount} from version 1), with unsynced writes dropped, kept and garbled: ${recoveryCounts.loaded} distinct disks loaded, ${recoveryCounts.opened} also written to, ${Math.round((user + system) / 1e6)} s of CPU.`,
    );
  }
}
