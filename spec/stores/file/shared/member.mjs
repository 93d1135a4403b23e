// One process on a shared directory. It appends its events to a file, and calls methods on request.
import { once } from "node:events";
import { openSync, writeSync } from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import os from "node:os";
import { setTimeout } from "node:timers/promises";
import { Scheduler } from "citrine-scheduler";
import { FileStore } from "citrine-scheduler/stores";

const { name, directory, file, storeOptions, hasOwnHostName, ...options } = JSON.parse(process.argv[2]);
// As in a container, other processes then cannot use its process id.
if (hasOwnHostName) os.hostname = () => name;
syncBuiltinESMExports();
const eventFile = openSync(file, "a");
const recordEvent = (event, fields) =>
  writeSync(eventFile, `${JSON.stringify({ event, member: name, at: Date.now(), ...fields })}\n`);
const recordLog = (fields, message) => recordEvent("log", { message, fields });

/** Sleeps for `data.durationMs`, or blocks the event loop for `data.blockMs`. With `data.hangs`, attempt 1 never ends. */
async function work({ id, job, attempt, data, signal }) {
  const fields = { id, attempt, job: job.name, token: data.token };
  recordEvent("start", fields);
  if (data.blockMs) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, data.blockMs);
  if (data.hangs && attempt === 1) await once(signal, "abort");
  if (data.durationMs) await setTimeout(data.durationMs);
  recordEvent("end", { ...fields, aborted: signal.reason?.code });
  return name;
}

const scheduler = await Scheduler.open({
  store: new FileStore(directory, { shared: true, ...storeOptions }),
  handlers: { work },
  logger: { debug() {}, info() {}, warn: recordLog, error: recordLog },
  ...options,
});

let isLoadRunning = false;
let loadLoops = [];
let tokenCount = 0;

/** None of these commands is idempotent, so one that is applied twice leaves a trace. */
const COMMANDS = {
  enqueue: (token) => scheduler.enqueue("plain", { token }),
  limited: (token) => scheduler.enqueue("limited", { token, durationMs: 5 }),
  enqueueMany: (token) => scheduler.enqueueMany([{ job: "plain", data: { token, durationMs: 30 } }]),
  schedule: (token) => scheduler.schedule({ job: "serial", at: Date.now(), data: { token, durationMs: 2 } }),
  /** Optimistic in a client, and contended. */
  increment: (token) =>
    scheduler.runTransition((changeSet) => {
      const count = Number(changeSet.get("extensionRecords", "count")?.value ?? 0) + 1;
      changeSet.put("extensionRecords", { id: "count", kind: "count", value: String(count) });
      changeSet.put("extensionRecords", { id: `increment-${count}`, kind: "increment", value: JSON.stringify(token) });
    }),
  transaction: (token) => scheduler.transaction((tx) => tx.enqueue("plain", { token })),
};

async function runLoadLoop(command, delayMs) {
  while (isLoadRunning) {
    const token = `${name}-${tokenCount++}`;
    await COMMANDS[command](token).then(
      () => recordEvent("acknowledged", { command, token }),
      (error) => recordEvent("rejected", { command, token, code: error.code, message: error.message }),
    );
    await setTimeout(delayMs);
  }
}

const methods = {
  startLoad(delayMs, commands = Object.keys(COMMANDS)) {
    isLoadRunning = true;
    loadLoops = commands.map((command) => runLoadLoop(command, delayMs));
  },
  async stopLoad() {
    isLoadRunning = false;
    await Promise.all(loadLoops);
  },
  /** Leaves calls in flight while it closes. */
  async closeUnderLoad() {
    isLoadRunning = false;
    await scheduler.close();
    await Promise.all(loadLoops);
  },
  getRole: () => scheduler.health().store.details.role,
  /** The process must then exit by itself. */
  disconnect: () => void setImmediate(() => process.removeAllListeners("disconnect").disconnect()),
};

process.on("disconnect", () => process.exit());
process.on("message", async ({ id, method, args }) => {
  try {
    process.send({ id, result: await (methods[method] ?? scheduler[method].bind(scheduler))(...args) });
  } catch (error) {
    process.send({ id, error: `${error.code}: ${error.message}` });
  }
});
process.send({ id: 0 });
