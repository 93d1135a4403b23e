// Updates the modification time of files from a thread. The updates continue while a handler blocks the event loop,
// and stop when the process is frozen, which lets other processes tell the two apart.
import { utimes } from "node:fs";
import { Worker } from "node:worker_threads";

/** A string, so that it survives bundling. A message without `intervalMs` stops the heartbeat. */
const THREAD_SOURCE = `
const { utimesSync } = process.getBuiltinModule("node:fs");
const timers = new Map();
process.getBuiltinModule("node:worker_threads").parentPort.on("message", ({ path, intervalMs }) => {
  clearInterval(timers.get(path));
  timers.delete(path);
  if (intervalMs === undefined) return;
  const touch = () => {
    try {
      utimesSync(path, new Date(), new Date());
    } catch {}
  };
  timers.set(path, setInterval(touch, intervalMs));
});`;

/** One for the life of the process. Null if it cannot run, as under the permission model. */
let thread: Worker | null | undefined;

function startThread(): Worker | null {
  try {
    // An empty `env` and `execArgv` keep the application's preloaded modules out of it.
    const worker = new Worker(THREAD_SOURCE, { eval: true, env: {}, execArgv: [], name: "citrine-heartbeat" });
    worker.on("error", () => {}).unref();
    return worker;
  } catch {
    return null;
  }
}

/** Touches `path` until the result is disposed. A file that is missing is not created. */
export function startFileHeartbeat(path: string, intervalMs: number): Disposable {
  if (thread === undefined) thread = startThread();
  thread?.postMessage({ path, intervalMs });
  // Covers a thread that could not start.
  const timer = setInterval(() => utimes(path, new Date(), new Date(), () => {}), intervalMs).unref();
  return {
    [Symbol.dispose]() {
      clearInterval(timer);
      thread?.postMessage({ path });
    },
  };
}
