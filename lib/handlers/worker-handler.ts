import { MessageChannel, receiveMessageOnPort } from "node:worker_threads";
import { CitrineError } from "../common/errors.ts";
import type { Fire, Handler, ProcessLimit } from "../model/fire.ts";
import { type ModuleExport, resolveModuleExport, WorkerExecutor } from "../state-agent/worker-executor.ts";
import { createLogBacklog, removeFromBacklog } from "../threads/log-backlog.ts";
import {
  type FireFields,
  fromReply,
  type MainMessage,
  type ResolvedExport,
  type ThreadMessage,
  toReply,
  type WorkerReply,
} from "../threads/protocol.ts";
import { runRedacted } from "./redaction.ts";

/** The options of `workerHandler`. */
export interface WorkerHandlerOptions extends ModuleExport {
  /** Default: one executor shared by all worker handlers. */
  executor?: WorkerExecutor | undefined;
}

/** Replaces a result that cannot leave its thread. It is not JSON, so `waitForResult` rejects with INVALID_RESULT. */
class NonCloneableValue {}

/** Starts no thread until its first task. */
const defaultExecutor = new WorkerExecutor();
const limitsByExecutor = new WeakMap<WorkerExecutor, ProcessLimit>();

/** The scheduler starts a run only when a thread is free, so the run's timeout includes no wait for one. */
export function getThreadLimit(executor: WorkerExecutor = defaultExecutor): ProcessLimit {
  return limitsByExecutor.getOrInsertComputed(executor, () => ({ name: "worker threads", max: executor.slots }));
}

/** A handler with the data and the result of `Export`. */
type WorkerHandler<Export extends Handler> = ((fire: Parameters<Export>[0]) => Promise<Awaited<ReturnType<Export>>>) &
  Pick<Handler, "getProcessLimit">;

/**
 * Returns a handler that runs a module export on a worker thread, which is terminated if `fire.signal` aborts.
 * Pass the export's type as `Export` to type the data and the result.
 */
export function workerHandler<Export extends Handler = Handler>({
  executor = defaultExecutor,
  ...moduleExport
}: WorkerHandlerOptions): WorkerHandler<Export> {
  const target = resolveModuleExport(moduleExport);
  const handler: Handler = (fire) => runRedacted(fire, (redactingFire) => runOnThread(redactingFire, target, executor));
  handler.getProcessLimit = () => getThreadLimit(executor);
  return handler as WorkerHandler<Export>;
}

const createThreadEndedError = (): Error =>
  new CitrineError("INTERRUPTED", "The worker thread ended before the step did.");

async function runOnThread(fire: Fire, target: ResolvedExport, executor: WorkerExecutor): Promise<unknown> {
  const { id, trigger, job, scheduledAt, previousFireTime, cause, attempt, data } = fire;
  const fields: FireFields = {
    id,
    trigger,
    job,
    scheduledAt,
    previousFireTime,
    cause,
    attempt,
    data,
    options: fire.options,
    dependencies: fire.dependencies,
  };
  const { port1: port, port2: threadPort } = new MessageChannel();
  const logBacklog = createLogBacklog();
  const errors: unknown[] = [];
  let result: unknown;

  const postMessage = (message: MainMessage): void => port.postMessage(message);
  const runningSteps = new Map<number, PromiseWithResolvers<WorkerReply>>();
  let hasThreadEnded = false;

  const runStepOnThread = async (requestId: number): Promise<unknown> => {
    if (hasThreadEnded) throw createThreadEndedError();
    const step = Promise.withResolvers<WorkerReply>();
    runningSteps.set(requestId, step);
    postMessage({ kind: "run-step", requestId });
    return fromReply(await step.promise.finally(() => runningSteps.delete(requestId)));
  };

  const handleMessage = async (message: ThreadMessage): Promise<void> => {
    try {
      if (message.kind === "result") result = message.value;
      else if (message.kind === "uncloneable-result") result = new NonCloneableValue();
      else if (message.kind === "call") Reflect.apply(fire[message.method], fire, message.args);
      else if (message.kind === "log") {
        removeFromBacklog(logBacklog, message.text);
        fire.log(message.text);
      } else if (message.kind === "step-result") runningSteps.get(message.requestId)?.resolve(message.reply);
      else {
        const { requestId, method } = message;
        const args = method === "runStep" ? [...message.args, () => runStepOnThread(requestId)] : message.args;
        postMessage({ kind: "reply", requestId, reply: await toReply(() => Reflect.apply(fire[method], fire, args)) });
      }
    } catch (error) {
      errors.push(error);
    }
  };

  port.on("message", handleMessage);
  try {
    await executor.run({ ...target, fields, port: threadPort, logBacklog }, fire.signal);
  } finally {
    hasThreadEnded = true;
    // The task settles through another channel and can overtake earlier messages, so drain the port.
    for (let next = receiveMessageOnPort(port); next; next = receiveMessageOnPort(port))
      void handleMessage(next.message);
    port.close();
    for (const step of runningSteps.values()) step.reject(createThreadEndedError());
  }
  if (errors.length > 0) throw errors[0];
  return result;
}
