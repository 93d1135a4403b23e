import type { Duplex } from "node:stream";
import { CitrineError, getErrorMessage } from "../../../lib/common/errors.ts";
import type { Logger } from "../../../lib/common/logger.ts";
import { validateEnum, validateString } from "../../../lib/common/validation.ts";
import { VERSION } from "../../../lib/common/version.ts";
import { Channel } from "../../../lib/ipc/channel.ts";
import { runNamedQuery } from "../../../lib/ipc/named-calls.ts";
import {
  type EncodedPoll,
  encodeError,
  encodePoll,
  FORWARDED_METHODS,
  type HandshakeRejection,
  type HandshakeRequest,
  type HandshakeResponse,
  isCompatibleVersion,
  MAX_HANDSHAKE_BYTES,
  MAX_REQUEST_BYTES,
  type Notification,
  type Request,
  type Response,
} from "../../../lib/ipc/protocol.ts";
import type { IndexName } from "../../../lib/model/tables.ts";
import type { PollResult } from "../../../lib/store/store.ts";
import type { ExclusiveStore } from "../exclusive-store.ts";
import type { CommitMutex } from "./commit-mutex.ts";
import { ClientCommitter } from "./receipts.ts";

/** Nothing more is read from a client while its pending requests cost this much. */
const MAX_PENDING_COST_BYTES = 16 << 20;
const MIN_COMMIT_COST_BYTES = 4 << 10;
/** A short query can have a long response. */
const MIN_QUERY_COST_BYTES = 1 << 20;
const MAX_ITEMS_PER_RESPONSE = 500;
const HANDSHAKE_TIMEOUT_MS = 10_000;

export interface SessionHost {
  readonly store: ExclusiveStore;
  readonly commitMutex: CommitMutex;
  readonly logger: Logger;
  readonly handshakeResponse: HandshakeResponse;
  /** Closes every session if another process has taken the directory. */
  checkOwnership(): void;
  /** Call only while the tables contain no unsynced writes. */
  pollNow(node: string, handlers: ReadonlySet<string>): PollResult;
  onHandshake(session: Session): void;
  onWrite(): void;
  onClose(session: Session): void;
}

/** The owner's end of one client's connection. */
export class Session {
  handshakeRequest: HandshakeRequest | undefined;
  /** The client would take over if this process closed. */
  isSuccessor = false;
  readonly #host: SessionHost;
  readonly #channel: Channel;
  #committer: ClientCommitter | undefined;
  #pendingCostBytes = 0;
  #subscription: { id: number; node: string; handlers: ReadonlySet<string>; lastJson: string } | undefined;
  /** The client has read since the last notification, perhaps for `waitForResult`. */
  #awaitsChange = false;
  #hasDeferredNotification = false;
  #drainEvent: PromiseWithResolvers<void> | undefined;

  constructor(stream: Duplex, host: SessionHost) {
    this.#host = host;
    this.#channel = new Channel(stream, MAX_HANDSHAKE_BYTES, {
      canReceive: () => this.#pendingCostBytes < MAX_PENDING_COST_BYTES && !this.#channel.isCongested,
      onMessage: (message, byteLength) =>
        this.handshakeRequest ? this.#handleRequest(message, byteLength) : this.#handleHandshake(message),
      onClose: (error) => {
        if (error)
          host.logger.warn({ error: getErrorMessage(error) }, "Closed a connection that sent an invalid message");
        void host.commitMutex.unlock(this, async () => {});
        host.onClose(this);
      },
    });
    // After a blocked event loop, timers run before the data that arrived meanwhile is read.
    setTimeout(() => setImmediate(() => this.handshakeRequest ?? this.close()), HANDSHAKE_TIMEOUT_MS).unref();
    stream.on("drain", () => {
      this.#drainEvent?.resolve();
      this.#drainEvent = undefined;
      // The tables may contain unsynced writes, so the client must poll for itself.
      if (this.#hasDeferredNotification) this.notify();
      this.#channel.resume();
    });
  }

  close(): void {
    this.#channel.close();
  }

  /** Tells the client to read and poll again. */
  notify(notification: Notification = {}): void {
    this.#hasDeferredNotification = this.#channel.isCongested;
    if (this.#hasDeferredNotification) return;
    this.#awaitsChange = false;
    this.#send(notification);
  }

  /** Call after a commit, before its transactions settle. A client that cannot be affected is not woken. */
  onCommit(): void {
    const subscription = this.#subscription;
    const lastJson = subscription?.lastJson;
    const poll = subscription && this.#poll(subscription);
    if (this.#awaitsChange || subscription?.lastJson !== lastJson)
      this.notify({ poll, subscription: subscription?.id });
  }

  #poll(subscription: { node: string; handlers: ReadonlySet<string>; lastJson: string }): EncodedPoll {
    const poll = encodePoll(this.#host.pollNow(subscription.node, subscription.handlers));
    subscription.lastJson = JSON.stringify({ ...poll, now: 0 });
    return poll;
  }

  #send(message: HandshakeResponse | HandshakeRejection | Response | Notification): void {
    this.#channel.send(JSON.stringify(message));
  }

  #handleHandshake(request: HandshakeRequest): void {
    const host = this.#host;
    if (!isCompatibleVersion(validateString(request.version, ["version"]))) {
      const message = `Process ${process.pid} owns the state directory and runs Citrine ${VERSION}, which cannot share it with Citrine ${request.version}. Stop every process of one release before starting the other.`;
      this.#send({ rejection: encodeError(new CitrineError("STORE_INCOMPATIBLE", message)) });
      return;
    }
    const committer = new ClientCommitter(host.store, validateString(request.client, ["client"]), () => host.onWrite());
    this.handshakeRequest = request;
    this.isSuccessor = true;
    host.onHandshake(this);
    const completeHandshake = (): void => {
      this.#committer = committer;
      this.#channel.maxMessageBytes = MAX_REQUEST_BYTES;
      this.#send(host.handshakeResponse);
    };
    // It queues behind the commits of the client's previous connection. On a full disk, reads must still work.
    host.commitMutex.runWhenUnlocked(() => committer.load()).then(completeHandshake, completeHandshake);
  }

  #handleRequest(request: Request, byteLength: number): void {
    if (!this.#committer || !Number.isInteger(request.id) || !Array.isArray(request.args))
      throw new TypeError("The message is not a request, or it precedes the owner's handshake response.");
    this.#host.checkOwnership();
    const costBytes = Math.max(byteLength, request.method === "commit" ? MIN_COMMIT_COST_BYTES : MIN_QUERY_COST_BYTES);
    this.#pendingCostBytes += costBytes;
    void this.#respond(request, this.#committer).then(() => {
      this.#pendingCostBytes -= costBytes;
      this.#channel.resume();
    });
  }

  async #respond(request: Request, committer: ClientCommitter): Promise<void> {
    const { id } = request;
    try {
      let result = await this.#execute(request, committer);
      if (Array.isArray(result)) {
        let start = 0;
        for (; result.length - start > MAX_ITEMS_PER_RESPONSE; start += MAX_ITEMS_PER_RESPONSE) {
          this.#send({ id, part: result.slice(start, start + MAX_ITEMS_PER_RESPONSE) });
          if (!this.#channel.isCongested) continue;
          this.#drainEvent ??= Promise.withResolvers();
          await this.#drainEvent.promise;
        }
        result = result.slice(start);
      }
      this.#send({ id, result });
    } catch (error) {
      this.#send({ id, error: encodeError(error) });
    }
  }

  #execute({ id, oldestPendingId, method, args }: Request, committer: ClientCommitter): Promise<unknown> {
    const { store, commitMutex } = this.#host;
    switch (method) {
      case "commit":
        return commitMutex.runWhenUnlocked(async () => committer.commit(id, oldestPendingId, args[0]));
      case "commitAndUnlock":
        return commitMutex.unlock(this, async () => committer.commit(id, oldestPendingId, args[0]));
      case "query":
        return store.read((view) => {
          this.#awaitsChange = true;
          return runNamedQuery(view, args[0]);
        });
      case "lockAndQuery":
        return commitMutex.lock(this, () =>
          store.transact((view) => ({ writes: undefined, result: runNamedQuery(view, args[0]) })),
        );
      case "poll":
        return store.read(() => {
          this.#subscription = { id: args[2], node: args[0], handlers: new Set(args[1]), lastJson: "" };
          return this.#poll(this.#subscription);
        });
      case "scanIndex": {
        const records: unknown[] = [];
        return store.scanIndex(args[0] as IndexName, args[1], (record) => records.push(record)).then(() => records);
      }
      case "leave":
        this.isSuccessor = false;
        commitMutex.runWhenUnlocked(() => committer.deleteReceipts()).catch(() => {});
        return Promise.resolve();
      default:
        return Reflect.apply(
          store[validateEnum(method, FORWARDED_METHODS, ["method"])],
          store,
          args.map((value) => value ?? undefined),
        );
    }
  }
}
