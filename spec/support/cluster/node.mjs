// One node of a cluster, as a separate process. It appends its events to a file that all nodes share, and calls
// the scheduler's methods on request.
import { once } from "node:events";
import { openSync, writeSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { Scheduler } from "citrine-scheduler";
import { FileStore } from "citrine-scheduler/stores";
import { PostgresStore } from "citrine-scheduler/stores/postgres";

const {
  name,
  url,
  schema,
  directory,
  file,
  handlers = ["work"],
  clockSkewMs = 0,
  ...options
} = JSON.parse(process.argv[2]);
const getRealTime = Date.now;
Date.now = () => getRealTime() + clockSkewMs;

const eventFile = openSync(file, "a");
const recordEvent = (event, fields) =>
  writeSync(eventFile, `${JSON.stringify({ event, node: name, at: getRealTime(), ...fields })}\n`);
const createLogMethod = (level) => (fields, message) => recordEvent("log", { level, message, fields });

/** Runs for `data.durationMs`. With `data.hangs`, its first attempt lasts until it is aborted. `data.blockMs` blocks the event loop. */
async function work(fire) {
  const { id, attempt, data } = fire;
  const fields = { id, attempt, trigger: fire.trigger.name, scheduledAt: fire.scheduledAt.getTime() };
  recordEvent("start", fields);
  if (data.blockMs) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, data.blockMs);
  if (data.hangs && attempt === 1) {
    await once(fire.signal, "abort");
    recordEvent("aborted", { ...fields, code: fire.signal.reason.code });
  } else if (data.durationMs) {
    await setTimeout(data.durationMs);
    recordEvent("end", fields);
  }
}

const scheduler = await Scheduler.open({
  store: url ? new PostgresStore(url, { schema }) : new FileStore(directory, { shared: true }),
  handlers: Object.fromEntries(handlers.map((handler) => [handler, work])),
  logger: { debug() {}, info: createLogMethod("info"), warn: createLogMethod("warn"), error: createLogMethod("error") },
  ...options,
});
process.on("disconnect", () => process.exit());
process.on("message", async ({ method, args }) => {
  process.send({ result: await scheduler[method](...args) });
});
process.send({});
