// The messages between the main thread and the threads of a `ThreadPool`.
import type { MessagePort } from "node:worker_threads";
import type { Fire } from "../model/fire.ts";
import type { LogBacklog } from "./log-backlog.ts";
import { deserializeError, type SerializedError, serializeError } from "./thread-error.ts";

/** The export `name` of the module at `url`. */
export interface ResolvedExport {
  readonly url: string;
  readonly name: string;
}

export interface ActionCall extends ResolvedExport {
  readonly args: unknown[];
}

/** Calls the export with a proxy `Fire`, whose methods are forwarded through `port`. */
export interface FireCall extends ResolvedExport {
  readonly fields: FireFields;
  readonly port: MessagePort;
  readonly logBacklog: LogBacklog;
}

export type WorkerCall = ActionCall | FireCall;

export type WorkerReply = { readonly value: unknown } | { readonly error: SerializedError };

export type CallReply = WorkerReply | "uncloneable-result";

export type ForwardedMethod = "save" | "setProgress" | "note" | "postpone" | "skip";

export type AsyncMethod = "sleep" | "sleepStep" | "runStep";

export type FireFields = Omit<Fire, ForwardedMethod | AsyncMethod | "log" | "signal">;

/** Sent by the thread through the port of a `FireCall`. */
export type ThreadMessage =
  | { kind: "call"; method: ForwardedMethod; args: unknown[] }
  | { kind: "request"; requestId: number; method: AsyncMethod; args: unknown[] }
  | { kind: "step-result"; requestId: number; reply: WorkerReply }
  | { kind: "log"; text: string }
  | { kind: "result"; value: unknown }
  | { kind: "uncloneable-result" };

/** "run-step" asks for the function of a `runStep` request whose result is not stored yet. */
export type MainMessage =
  { kind: "reply"; requestId: number; reply: WorkerReply } | { kind: "run-step"; requestId: number };

export async function toReply(run: () => unknown): Promise<WorkerReply> {
  try {
    return { value: await run() };
  } catch (error) {
    return { error: serializeError(error) };
  }
}

export function fromReply(reply: WorkerReply): unknown {
  if ("error" in reply) throw deserializeError(reply.error);
  return reply.value;
}
