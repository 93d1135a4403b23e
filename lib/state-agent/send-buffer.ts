import { AsyncLocalStorage } from "node:async_hooks";
import { CitrineError } from "../common/errors.ts";

export interface BufferedSend {
  dispatch(): void;
  drop(): void;
}

const bufferStorage = new AsyncLocalStorage<SendBuffer | undefined>();

/** Buffers the sends of one action or transaction until it succeeds or fails. */
export class SendBuffer {
  readonly kind: "action" | "transaction";
  readonly parent: SendBuffer | undefined;
  isOpen = true;
  #sends: BufferedSend[] | undefined;

  constructor(kind: SendBuffer["kind"], parent?: SendBuffer) {
    this.kind = kind;
    this.parent = parent;
  }

  add(send: BufferedSend): void {
    this.#sends ??= [];
    this.#sends.push(send);
  }

  /** Moves the buffered sends to the enclosing buffer, or dispatches them if there is none. Returns their count. */
  flush(): number {
    const sends = this.#sends;
    if (!sends) return 0;
    this.#sends = undefined;
    const parent = findOpenBuffer(this.parent);
    for (const send of sends) {
      if (parent) parent.add(send);
      else send.dispatch();
    }
    return sends.length;
  }

  /** Drops the sends that were not flushed. Later sends from the same async context bypass this buffer. */
  close(): void {
    this.isOpen = false;
    if (this.#sends) for (const send of this.#sends) send.drop();
    this.#sends = undefined;
  }
}

function findOpenBuffer(innermost: SendBuffer | undefined): SendBuffer | undefined {
  let buffer = innermost;
  while (buffer && !buffer.isOpen) buffer = buffer.parent;
  return buffer;
}

export function getCurrentBuffer(): SendBuffer | undefined {
  return findOpenBuffer(bufferStorage.getStore());
}

/** Returns the buffer of the enclosing action, skipping those of transactions in between. */
export function getCurrentActionBuffer(): SendBuffer | undefined {
  let buffer = getCurrentBuffer();
  while (buffer?.kind === "transaction") buffer = findOpenBuffer(buffer.parent);
  return buffer;
}

export function runWithBuffer<A, R>(buffer: SendBuffer | undefined, callback: (argument: A) => R, argument: A): R {
  return buffer || getCurrentBuffer() ? bufferStorage.run(buffer, callback, argument) : callback(argument);
}

/** Sends made in the async context of `callback` are dispatched when it resolves, and dropped when it rejects. */
export async function withBufferedSends<R>(callback: () => Promise<R>): Promise<R> {
  const buffer = new SendBuffer("transaction", getCurrentBuffer());
  try {
    const result = await runWithBuffer(buffer, callback, undefined);
    buffer.flush();
    return result;
  } finally {
    buffer.close();
  }
}

/** Runs `callback`, and its async continuations, outside the caller's action or transaction. */
export function withoutSendBuffer<R>(callback: () => R): R {
  return runWithBuffer(undefined, callback, undefined);
}

/** Dispatches the sends that the running action has made so far, and returns their count: 0 outside an action. */
export function releasePendingSends(): number {
  return getCurrentActionBuffer()?.flush() ?? 0;
}

/** Throws inside an action or transaction, where waiting for a buffered send would deadlock. */
export function assertNotBuffering(callName: string): void {
  const buffer = getCurrentBuffer();
  if (!buffer) return;
  const [code, scope] =
    buffer.kind === "action" ? ["WAIT_IN_ACTION", "a state agent's action"] : ["WAIT_IN_TRANSACTION", "a transaction"];
  throw new CitrineError(
    code,
    `Cannot await ${callName} in ${scope}: its sends are buffered until it ends. Await it outside.`,
  );
}
