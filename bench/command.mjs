// Times the built command: against a bare start of Node on a small store, and at 100,000 triggers. Needs hyperfine.
// Usage: node bench/command.mjs [TRIGGERS]
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempDisposableSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { Scheduler } from "citrine-scheduler";
import { FileStore } from "citrine-scheduler/stores";

const CITRINE = fileURLToPath(new URL("../dist/bin/citrine.js", import.meta.url));
const ZONES = ["UTC", "Europe/Athens", "America/New_York", "Asia/Tokyo"];

const createCronExpression = (n) => `${n % 60} ${Math.floor(n / 60) % 24} ${1 + (n % 28)} * *`;

/** Writes to `cwd` a config of `count` jobs, and a store in which each has run once. */
async function createProject(cwd, count) {
  const triggers = Array.from({ length: count }, (_, n) => ({
    name: `job${n}`,
    cron: createCronExpression(n),
    timeZone: ZONES[n % 4],
  }));
  const jobs = triggers.map(
    ({ name, cron, timeZone }) =>
      `  ${name}: { command: "true", triggers: [{ cron: "${cron}", timeZone: ${timeZone} }] }\n`,
  );
  writeFileSync(join(cwd, "citrine.yaml"), `jobs:\n${jobs.join("")}`);
  const scheduler = await Scheduler.open({ store: new FileStore(join(cwd, "state")), handlers: { command() {} } });
  await scheduler.apply({
    jobs: triggers.map(({ name }) => ({ name, handler: "command", options: { command: "true", cwd } })),
    triggers: triggers.map((trigger) => ({ ...trigger, job: trigger.name })),
  });
  await Promise.all(triggers.map(({ name }) => scheduler.fireNow(name)));
  let remainingCount = count;
  await new Promise((resolve) => {
    scheduler.on("completed", () => --remainingCount === 0 && resolve());
    scheduler.start();
  });
  await scheduler.close();
}

function timeCommands(title, cwd, runs, commands) {
  const lines = commands.map((args) => (args ? `node ${CITRINE} ${args}` : 'node -e ""'));
  execFileSync("hyperfine", ["-N", "--style=none", `--runs=${runs}`, "--export-json=times.json", ...lines], {
    cwd,
    stdio: "ignore",
  });
  console.log(`\n${title}\n  median ms    CPU ms`);
  for (const [n, { median, user, system }] of JSON.parse(
    readFileSync(join(cwd, "times.json"), "utf8"),
  ).results.entries()) {
    const metrics = [median, user + system].map((seconds) => (seconds * 1000).toFixed(0).padStart(10));
    console.log(` ${metrics.join("")}  ${commands[n] || "(bare node)"}`);
  }
}

async function benchmarkCommands(count, runs, offlineCommands, onlineCommands) {
  using directory = mkdtempDisposableSync(join(tmpdir(), "citrine-bench-"));
  const cwd = directory.path;
  await createProject(cwd, count);
  timeCommands(`${count} triggers, no scheduler running`, cwd, runs, offlineCommands);
  const run = spawn(process.execPath, [CITRINE, "run"], { cwd, stdio: ["ignore", "pipe", "inherit"] });
  try {
    for await (const line of createInterface({ input: run.stdout })) if (line.includes('"Started')) break;
    run.stdout.resume();
    timeCommands(`${count} triggers, with a scheduler running`, cwd, runs, onlineCommands);
  } finally {
    run.kill();
    await once(run, "exit");
  }
}

const lists = ["list --state state", "list --state state --json"];
await benchmarkCommands(10, 20, ["", 'next "0 0 2 * * ?"', ...lists, "list"], [...lists, "list"]);
const count = Number(process.argv[2] ?? 100_000);
const reads = [...lists, "history --state state", `history --state state --limit ${count}`, "why job7 --state state"];
await benchmarkCommands(count, 2, [...reads, "simulate --count 10", "simulate --count 10 --json"], reads);
