// Runs on a worker thread. Passes the handler a proxy `Fire` whose methods are forwarded to the main thread.
import { format } from "node:util";
import type { Fire } from "../model/fire.ts";
import { callExport } from "./call-export.ts";
import { addToBacklog } from "./log-backlog.ts";
import {
  type AsyncMethod,
  type FireCall,
  type ForwardedMethod,
  fromReply,
  type MainMessage,
  type ThreadMessage,
  toReply,
} from "./protocol.ts";

interface Request extends PromiseWithResolvers<unknown> {
  readonly runStep: (() => unknown) | undefined;
}

/** Structured cloning rejects a `Temporal.Duration`; `parseDuration` reads its ISO 8601 string. */
function toCloneable<T>(value: T): T | string {
  return value instanceof Temporal.Duration ? value.toString() : value;
}

export async function runFire({ fields, port, logBacklog, ...target }: FireCall): Promise<void> {
  const postMessage = (message: ThreadMessage): void => port.postMessage(message);
  const createForwarder =
    (method: ForwardedMethod) =>
    (...args: unknown[]): void =>
      postMessage({ kind: "call", method, args: args.map(toCloneable) });
  const requests = new Map<number, Request>();
  let lastRequestId = 0;
  const sendRequest = async (method: AsyncMethod, args: unknown[], runStep?: () => unknown): Promise<never> => {
    const requestId = ++lastRequestId;
    postMessage({ kind: "request", requestId, method, args: args.map(toCloneable) });
    const request = { ...Promise.withResolvers(), runStep };
    requests.set(requestId, request);
    return request.promise as Promise<never>;
  };
  port.on("message", async (message: MainMessage) => {
    const { requestId } = message;
    const { resolve, runStep } = requests.get(requestId) as Request;
    if (message.kind === "reply") {
      requests.delete(requestId);
      return resolve(Promise.try(fromReply, message.reply));
    }
    const reply = await toReply(runStep as () => unknown);
    try {
      postMessage({ kind: "step-result", requestId, reply });
    } catch {
      // What cannot be cloned is not JSON. Neither is a Map, which the main thread rejects with the usual error.
      postMessage({ kind: "step-result", requestId, reply: { value: new Map() } });
    }
  });

  const fire: Fire = {
    ...fields,
    // Never aborts: the thread is terminated instead.
    signal: new AbortController().signal,
    save: createForwarder("save"),
    // `note` accepts values that JSON can represent but structured cloning rejects, such as a URL.
    note: (detail) => createForwarder("note")(JSON.parse(JSON.stringify({ ...detail }))),
    log(...values) {
      const text = format(...values);
      addToBacklog(logBacklog, text);
      postMessage({ kind: "log", text });
    },
    setProgress: createForwarder("setProgress"),
    postpone: createForwarder("postpone"),
    skip: createForwarder("skip"),
    sleep: (duration) => sendRequest("sleep", [duration]),
    sleepStep: (name, duration) => sendRequest("sleepStep", [name, duration]),
    runStep: (name, run) => sendRequest("runStep", [name], run),
  };
  let value: unknown;
  try {
    value = await callExport(target, [fire]);
  } finally {
    // Steps that still run beside a failed one must be stored before the thread takes another task.
    await Promise.allSettled([...requests.values()].flatMap((request) => (request.runStep ? request.promise : [])));
  }
  try {
    postMessage({ kind: "result", value });
  } catch {
    postMessage({ kind: "uncloneable-result" });
  }
}
