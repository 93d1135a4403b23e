import { randomBytes } from "node:crypto";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { createInputError } from "../common/validation.ts";
import { VERSION } from "../common/version.ts";
import type { CommitOutcome } from "../runtime/runtime.ts";
import type { NamedCall, PollResult, RemoteExecutor, StoreContext } from "../store/store.ts";
import { Channel } from "./channel.ts";
import { decodeOutcome, type EncodedOutcome } from "./named-calls.ts";
import type { CommitLock, TransactionTransport } from "./optimistic-transaction.ts";
import {
  type ArgumentsByMethod,
  decodeError,
  decodePoll,
  type EncodedError,
  type EncodedPoll,
  type HandshakeRejection,
  type HandshakeRequest,
  type HandshakeResponse,
  MAX_REQUEST_BYTES,
  type Notification,
  type Response,
} from "./protocol.ts";

/** One request carries calls up to about this many characters of JSON. */
const MAX_BATCH_LENGTH = 64 << 10;
const REQUEST_OVERHEAD_BYTES = 1024;
/** Limits the error if the clocks of the two processes differ, as when a test replaces one. */
const MAX_POLL_AGE_MS = 50;

interface Waiter<R> {
  resolve(result: R): void;
  reject(error: unknown): void;
}

interface PendingRequest extends Waiter<never> {
  readonly json: string;
  parts: (readonly unknown[])[] | undefined;
}

type CallResponse = EncodedOutcome & { readonly error?: EncodedError };

/** Sends requests to the owner. They outlive a connection: each is sent again, under the same id, on the next one. */
export class OwnerClient implements RemoteExecutor, TransactionTransport {
  /** Defined from the owner's handshake response until the connection closes. */
  ownerPid: number | undefined;
  /** The last handshake, which is kept after its connection has closed. */
  lastHandshake: HandshakeResponse | undefined;
  /** Why the owner refused the last connection. */
  rejection: Error | undefined;
  readonly #id = randomBytes(9).toString("base64url");
  readonly #context: StoreContext;
  readonly #onStateChange: () => void;
  readonly #pending = new Map<number, PendingRequest>();
  #lastRequestId = 0;
  #connection: { channel: Channel; stream: Duplex & Partial<Pick<Socket, "ref" | "unref">> } | undefined;
  #lastProgressMs = 0;
  #batch: { calls: string[]; waiters: Waiter<CommitOutcome>[]; length: number } | undefined;
  #lockQueue: Promise<void> = Promise.resolve();
  #subscription: { id: number; node: string; handlers: ReadonlySet<string>; poll?: EncodedPoll } | undefined;
  #closedError: Error | undefined;

  /** `onStateChange` is called when a connection is accepted, refused or closed. */
  constructor(context: StoreContext, onStateChange: () => void) {
    this.#context = context;
    this.#onStateChange = onStateChange;
  }

  get isConnected(): boolean {
    return this.#connection !== undefined;
  }

  /** How long requests have been waiting without any message from an owner. */
  get stalledMs(): number {
    return this.#pending.size === 0 ? 0 : performance.now() - this.#lastProgressMs;
  }

  connect(stream: Duplex): void {
    this.disconnect();
    this.rejection = undefined;
    const channel = new Channel(stream, Infinity, {
      onMessage: (message) => this.#receive(message),
      onClose: () => {
        this.#connection = this.ownerPid = this.#subscription = undefined;
        this.#onStateChange();
      },
    });
    this.#connection = { channel, stream };
    channel.send(
      JSON.stringify({
        version: VERSION,
        client: this.#id,
        node: this.#context.scheduler?.node,
      } satisfies HandshakeRequest),
    );
  }

  disconnect(): void {
    this.#connection?.channel.close();
  }

  /** Rejects the pending and all later requests with `error`. */
  close(error: Error): void {
    this.#closedError ??= error;
    this.disconnect();
    for (const { reject } of this.#pending.values()) reject(error);
    this.#pending.clear();
  }

  request<R, Method extends keyof ArgumentsByMethod = keyof ArgumentsByMethod>(
    method: Method,
    ...args: ArgumentsByMethod[Method]
  ): Promise<R> {
    return new Promise((resolve, reject) => this.#send(method, JSON.stringify(args), { resolve, reject }));
  }

  async query(call: NamedCall): Promise<unknown> {
    return decodeOutcome(await this.request("query", call)).result;
  }

  /** The calls of one tick share a request, and so a receipt. */
  commit(call: NamedCall): Promise<CommitOutcome> {
    return new Promise((resolve, reject) => {
      const json = JSON.stringify(call);
      if (this.#batch && this.#batch.length + json.length > MAX_BATCH_LENGTH) this.#flushBatch();
      if (!this.#batch) process.nextTick(() => this.#flushBatch());
      this.#batch ??= { calls: [], waiters: [], length: 0 };
      this.#batch.calls.push(json);
      this.#batch.waiters.push({ resolve, reject });
      this.#batch.length += json.length;
    });
  }

  async reserveLock(): Promise<CommitLock> {
    const { promise, resolve: release } = Promise.withResolvers<void>();
    const previous = this.#lockQueue;
    this.#lockQueue = promise;
    await previous;
    let isLocked = false;
    return {
      lockAndQuery: async (call) => {
        isLocked = true;
        return decodeOutcome(await this.request("lockAndQuery", call)).result;
      },
      commitAndUnlock: async (call) => {
        const [response] = await this.request<[CallResponse]>("commitAndUnlock", [call]);
        isLocked = false;
        if (response.error) throw decodeError(response.error);
        return decodeOutcome(response);
      },
      [Symbol.asyncDispose]: async () => {
        if (isLocked) await this.request("commitAndUnlock", []).catch(() => {});
        release();
      },
    };
  }

  /** The owner sends a new result whenever a commit changes it, so a recent one stays valid until something is due. */
  async poll(node: string, handlers: ReadonlySet<string>): Promise<PollResult> {
    const now = this.#context.clock.now();
    const subscription = this.#subscription;
    const cached = subscription?.node === node && subscription.handlers === handlers ? subscription.poll : undefined;
    if (cached && now >= cached.now && now < Math.min(cached.now + MAX_POLL_AGE_MS, cached.nextDueAt ?? Infinity))
      return decodePoll({ ...cached, now });
    const id = this.#lastRequestId + 1;
    this.#subscription = { id, node, handlers };
    return decodePoll(await this.request("poll", node, [...handlers], id));
  }

  #flushBatch(): void {
    if (!this.#batch) return;
    const { calls, waiters } = this.#batch;
    this.#batch = undefined;
    this.#send("commit", `[[${calls.join()}]]`, {
      resolve(responses: CallResponse[]) {
        for (const [index, response] of responses.entries()) {
          if (response.error) waiters[index]?.reject(decodeError(response.error));
          else waiters[index]?.resolve(decodeOutcome(response));
        }
      },
      reject(error) {
        for (const { reject } of waiters) reject(error);
      },
    });
  }

  #send(method: keyof ArgumentsByMethod, argsJson: string, { resolve, reject }: Waiter<never>): void {
    const error = this.#closedError ?? findRequestSizeError(argsJson);
    if (error) return void reject(error);
    const id = ++this.#lastRequestId;
    const [oldestPendingId = id] = this.#pending.keys();
    const json = `{"id":${id},"oldestPendingId":${oldestPendingId},"method":"${method}","args":${argsJson}}`;
    if (this.#pending.size === 0) {
      this.#lastProgressMs = performance.now();
      this.#connection?.stream.ref?.();
    }
    this.#pending.set(id, { json, resolve, reject, parts: undefined });
    if (this.ownerPid !== undefined) this.#connection?.channel.send(json);
  }

  #receive(message: HandshakeResponse | HandshakeRejection | Response | Notification): void {
    this.#lastProgressMs = performance.now();
    if ("id" in message) this.#settle(message);
    else if ("rejection" in message) {
      this.rejection = decodeError(message.rejection);
      this.disconnect();
    } else {
      if ("ownerPid" in message) this.#resendPending(message);
      // A notification without a poll invalidates the cached one.
      else if (this.#subscription && (!message.poll || this.#subscription.id === message.subscription))
        this.#subscription.poll = message.poll;
      this.#context.onChange();
    }
    // An idle connection must not keep a producer alive.
    if (this.#pending.size === 0) this.#connection?.stream.unref?.();
  }

  #resendPending(handshake: HandshakeResponse): void {
    this.lastHandshake = handshake;
    this.ownerPid = handshake.ownerPid;
    for (const request of this.#pending.values()) {
      request.parts = undefined;
      this.#connection?.channel.send(request.json);
    }
    this.#onStateChange();
  }

  #settle({ id, result, error, part }: Response): void {
    const request = this.#pending.get(id);
    if (!request) return;
    if (part) {
      request.parts ??= [];
      request.parts.push(part);
      return;
    }
    this.#pending.delete(id);
    if (error) request.reject(decodeError(error));
    else request.resolve((request.parts ? [...request.parts, result].flat() : result) as never);
  }
}

function findRequestSizeError(json: string): Error | undefined {
  const maxBytes = MAX_REQUEST_BYTES - REQUEST_OVERHEAD_BYTES;
  // A UTF-16 code unit takes at most 3 bytes.
  if (json.length * 3 <= maxBytes || Buffer.byteLength(json) <= maxBytes) return undefined;
  const message = `One call to a shared store is limited to ${maxBytes} bytes; received ${Buffer.byteLength(json)}. Split it into several calls.`;
  return createInputError([], message);
}
