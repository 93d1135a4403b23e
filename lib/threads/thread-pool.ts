// Pool libraries start their threads from files of their own, which a bundled application does not have.
import { addAbortListener } from "node:events";
import {
  MessageChannel,
  type MessagePort,
  receiveMessageOnPort,
  type Worker,
  type WorkerOptions,
} from "node:worker_threads";
import { startEmbeddedThread } from "../common/embedded-thread.ts";
import { CitrineError, getErrorMessage } from "../common/errors.ts";
import { type CallReply, fromReply, type WorkerCall } from "./protocol.ts";

const IDLE_TIMEOUT_MS = 30_000;

interface Task extends PromiseWithResolvers<CallReply> {
  readonly call: WorkerCall;
  thread?: Thread;
}

interface Thread {
  readonly worker: Worker;
  /** Not `parentPort`, which the user's module may use. */
  readonly port: MessagePort;
  task?: Task | undefined;
  idleTimer?: NodeJS.Timeout;
}

/** Runs calls in FIFO order, one per thread at a time. Threads start on demand, and idle ones are unreferenced. */
export class ThreadPool {
  readonly #maxThreads: number;
  readonly #workerOptions: WorkerOptions;
  readonly #threads = new Set<Thread>();
  readonly #queuedTasks = new Set<Task>();
  #embedded: Promise<{ default: Readonly<Record<string, string>> }> | undefined;

  constructor(maxThreads: number, workerOptions: WorkerOptions) {
    this.#maxThreads = maxThreads;
    this.#workerOptions = workerOptions;
  }

  /** Aborting `signal` terminates the call's thread, and rejects with the signal's reason. */
  async run(call: WorkerCall, signal: AbortSignal): Promise<unknown> {
    signal.throwIfAborted();
    const task: Task = { ...Promise.withResolvers(), call };
    using _abortListener = addAbortListener(signal, () => {
      if (task.thread?.task === task) void this.#terminate(task.thread, signal.reason);
      else if (this.#queuedTasks.delete(task)) task.reject(signal.reason);
    });
    this.#queuedTasks.add(task);
    this.#scheduleTasks();
    const reply = await task.promise;
    if (reply !== "uncloneable-result") return fromReply(reply);
    throw new CitrineError(
      "INVALID_DATA",
      `The result of "${call.name}" could not be cloned. Return a value that structuredClone accepts.`,
    );
  }

  /** Fails the queued and running calls. A later call starts a new thread. */
  async close(): Promise<void> {
    const error = new CitrineError("CLOSED", "The WorkerExecutor was closed before the task ended.");
    this.#rejectQueuedTasks(error);
    await Promise.all([...this.#threads].map((thread) => this.#terminate(thread, error)));
  }

  #rejectQueuedTasks(error: unknown): void {
    for (const task of this.#queuedTasks) task.reject(error);
    this.#queuedTasks.clear();
  }

  #scheduleTasks(): void {
    if (this.#queuedTasks.size === 0) return;
    this.#embedded ??= import("#embedded/task-thread");
    this.#embedded.then(
      (embedded) => this.#startTasks(embedded.default),
      (error) => this.#rejectQueuedTasks(error),
    );
  }

  #startTasks(files: Readonly<Record<string, string>>): void {
    for (const task of this.#queuedTasks) {
      const idleThread = this.#threads.values().find((thread) => !thread.task);
      if (!idleThread && this.#threads.size >= this.#maxThreads) return;
      this.#queuedTasks.delete(task);
      try {
        this.#assignTask(idleThread ?? this.#startThread(files), task);
      } catch (error) {
        task.reject(error);
      }
    }
  }

  #assignTask(thread: Thread, task: Task): void {
    const { call } = task;
    try {
      thread.port.postMessage(call, "port" in call ? [call.port] : []);
    } catch (cause) {
      this.#releaseThread(thread);
      const message = `The arguments of "${call.name}" could not be cloned: ${getErrorMessage(cause)}`;
      throw new CitrineError("INVALID_DATA", message, { cause });
    }
    clearTimeout(thread.idleTimer);
    thread.worker.ref();
    thread.task = task;
    task.thread = thread;
  }

  #startThread(files: Readonly<Record<string, string>>): Thread {
    const { port1: port, port2: threadPort } = new MessageChannel();
    const options = { ...this.#workerOptions, workerData: threadPort, transferList: [threadPort] };
    const thread: Thread = { worker: startEmbeddedThread(files, options), port };
    const handleReply = (reply: CallReply): void => {
      thread.task?.resolve(reply);
      if (this.#threads.has(thread)) this.#releaseThread(thread);
    };
    const handleCrash = (error: unknown): void => {
      // The event can overtake the reply of a task that ended before the crash.
      const received = receiveMessageOnPort(port);
      if (received) thread.task?.resolve(received.message);
      void this.#terminate(thread, error);
    };
    port.on("message", handleReply).unref();
    thread.worker
      .on("error", handleCrash)
      .on("exit", (code) => handleCrash(new Error(`The worker thread exited with code: ${code}`)));
    this.#threads.add(thread);
    return thread;
  }

  #releaseThread(thread: Thread): void {
    thread.task = undefined;
    thread.worker.unref();
    clearTimeout(thread.idleTimer);
    thread.idleTimer = setTimeout(() => this.#terminate(thread), IDLE_TIMEOUT_MS).unref();
    this.#scheduleTasks();
  }

  async #terminate(thread: Thread, error?: unknown): Promise<void> {
    if (!this.#threads.delete(thread)) return;
    clearTimeout(thread.idleTimer);
    thread.task?.reject(error);
    this.#scheduleTasks();
    await thread.worker.terminate();
  }
}
