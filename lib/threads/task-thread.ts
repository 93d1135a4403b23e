// The entry point of a `ThreadPool`'s threads, which scripts/embed.ts bundles. Threads are reused, so an uncaught error
// is attributed to the task that caused it.
import { AsyncLocalStorage } from "node:async_hooks";
import { type MessagePort, workerData } from "node:worker_threads";
import { getErrorMessage } from "../common/errors.ts";
import { Secrets } from "../secrets/secrets.ts";
import { callExport } from "./call-export.ts";
import { type CallReply, toReply, type WorkerCall, type WorkerReply } from "./protocol.ts";
import { runFire } from "./worker-fire.ts";

interface Task {
  readonly label: string;
  isEnded: boolean;
}

const taskStorage = new AsyncLocalStorage<Task>();

/** Returns the task that started the current callback, if that task has ended. */
function getEndedTask(): Task | undefined {
  const task = taskStorage.getStore();
  return task?.isEnded ? task : undefined;
}

/** Node also emits this event for an unhandled rejection, in the context of the rejected promise. */
process.on("uncaughtException", (error) => {
  if (process.listenerCount("uncaughtException") > 1) return;
  const task = getEndedTask();
  // Rethrowing terminates the thread, which fails the running task.
  if (!task) throw error;
  const description = `Uncaught error on a worker thread after ${task.label} ended: ${error?.stack ?? getErrorMessage(error)}`;
  process.emitWarning(new Secrets().redact(description), { code: "CITRINE_LATE_ERROR" });
});

const exitThread = process.exit;
process.exit = (code) => {
  if (getEndedTask()) throw new Error(`process.exit(${code ?? ""}) was ignored, because other tasks use this thread.`);
  return exitThread(code);
};

async function runTask(call: WorkerCall): Promise<WorkerReply> {
  const task: Task = {
    label: "args" in call ? `the action "${call.name}"` : `fire "${call.fields.id}"`,
    isEnded: false,
  };
  const reply = await toReply(() =>
    taskStorage.run(task, () => ("args" in call ? callExport(call, call.args) : runFire(call))),
  );
  task.isEnded = true;
  return reply;
}

const port: MessagePort = workerData;
port.on("message", async (call: WorkerCall) => {
  const reply = await runTask(call);
  try {
    port.postMessage(reply satisfies CallReply);
  } catch {
    port.postMessage("uncloneable-result" satisfies CallReply);
  }
});
