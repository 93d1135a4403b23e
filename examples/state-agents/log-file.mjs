// Fifty jobs write to one file until Ctrl-C. The state agent owns the file, so lines are numbered without gaps,
// and the shutdown writes every line that is still queued.
// Usage: node log-file.mjs [FILE]
import { once } from "node:events";
import { open } from "node:fs/promises";
import { Scheduler, StateAgent, shutdownAgents } from "citrine-scheduler";
import { RamStore } from "citrine-scheduler/stores";

const log = new StateAgent({ file: await open(process.argv[2] ?? "jobs.log", "w"), lineCount: 0 });
let sentCount = 0;

async function writeLine({ file, lineCount }, text) {
  await file.appendFile(`${lineCount + 1} ${text}\n`);
  return { file, lineCount: lineCount + 1 };
}

function logLine(text) {
  log.sendOff(writeLine, text);
  sentCount++;
}

async function runJob(fire) {
  logLine(`${fire.id} started`);
  await fire.sleep(20);
  logLine(`${fire.id} finished`);
}

const stopRequested = Promise.race([once(process, "SIGINT"), once(process, "SIGTERM")]);
const scheduler = await Scheduler.open({ store: new RamStore(), handlers: { work: runJob } });
await scheduler.schedule(Array.from({ length: 50 }, (_, n) => ({ name: `job-${n}`, handler: "work", every: 100 })));
await scheduler.start();
await stopRequested;

// Stop the senders first, then drain the queued actions.
await scheduler.close();
await shutdownAgents();
await log.value.file.close();
console.log(`${sentCount} lines sent, ${log.value.lineCount} written`);
