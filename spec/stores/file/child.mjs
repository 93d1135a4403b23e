// A program that embeds the built library, which the specs kill, suspend and race. It reports events as JSON lines.
import { writeSync } from "node:fs";
import { Scheduler } from "citrine-scheduler";
import { FileStore } from "citrine-scheduler/stores";

const { directory, tag, padding = 0, writerCount = 0, ...options } = JSON.parse(process.argv[2]);
const report = (event, value = true) => writeSync(1, `${JSON.stringify({ [event]: value })}\n`);

const sigterm = new Promise((resolve) => process.once("SIGTERM", resolve));
const keepAlive = setInterval(() => {}, 60_000);
const handlers = { work: (fire) => void report("fired", fire.id) };
const logger = { debug() {}, info: (_, message) => report("log", message), warn() {}, error() {} };
const scheduler = await Scheduler.open({ store: new FileStore(directory, options), handlers, logger }).catch(
  (error) => {
    report("rejected", error.message);
    process.exit(1);
  },
);
await scheduler.start();
report("opened");

let count = 0;
let stopping = false;
async function scheduleUntilStopped() {
  while (!stopping) {
    const name = `${tag}-${count++}`;
    try {
      await scheduler.schedule({ name, handler: "work", every: "1h", data: "x".repeat(padding) });
      report("acknowledged", name);
    } catch (error) {
      report("failed", { name, code: error.code });
      if (error.code !== "STORE_WRITE_FAILED") return;
    }
    await new Promise((resolve) => setTimeout(resolve, 1));
  }
}
const writers = Array.from({ length: writerCount }, scheduleUntilStopped);

await sigterm;
stopping = true;
await Promise.all(writers);
await scheduler.close().catch((error) => report("failed", { code: error.code }));
clearInterval(keepAlive);
report("closed");
