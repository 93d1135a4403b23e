import { fork } from "node:child_process";
import { once } from "node:events";
import { mkdtempDisposable, readFile, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Scheduler } from "citrine-scheduler";
import { FileStore } from "citrine-scheduler/stores";
import { finishImport, importPart } from "./jobs.mjs";

const PART_COUNT = 100;
const ROWS_PER_PART = 100;
const KILL_COUNT = 5;

await using temporary = await mkdtempDisposable(join(tmpdir(), "citrine-import-"));
const directory = temporary.path;
const rows = Array.from({ length: PART_COUNT * ROWS_PER_PART }, (_, index) => `order-${index},${index % 10}\n`);
await writeFile(join(directory, "orders.csv"), rows);

let offset = 0;
const parts = Array.from({ length: PART_COUNT }, (_, index) => {
  const start = offset;
  offset += Buffer.byteLength(rows.slice(index * ROWS_PER_PART, (index + 1) * ROWS_PER_PART).join(""));
  return { job: importPart, data: { directory, index, start, end: offset } };
});

// This process is not started, so it only enqueues and waits.
const store = new FileStore(join(directory, "state"), { shared: true });
await using scheduler = await Scheduler.open({ store, jobs: [importPart, finishImport] });
const { partIds, id } = await scheduler.transaction(async (tx) => {
  const partIds = await tx.enqueueMany(parts);
  return { partIds, id: await tx.enqueue(finishImport, { directory }, { dependsOn: partIds }) };
});

const startWorker = () => fork(new URL("worker.mjs", import.meta.url), [directory]);
const workers = Array.from({ length: 3 }, startWorker);
// After every 15 parts, one worker is killed and replaced.
for (let killCount = 0; killCount < KILL_COUNT; killCount++) {
  await scheduler.waitForResult(partIds[15 * killCount]);
  const index = Math.floor(Math.random() * workers.length);
  workers[index].kill("SIGKILL");
  workers[index] = startWorker();
}

await scheduler.waitForResult(id);
process.stdout.write(await readFile(join(directory, "report.txt")));
for (const worker of workers) worker.kill();
await Promise.all(workers.map((worker) => once(worker, "exit")));
