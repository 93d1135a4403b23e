// The messages between the process that owns a store and its clients.
import { CitrineError, getErrorMessage, type InputPath } from "../common/errors.ts";
import { VERSION } from "../common/version.ts";
import type { NamedCall, PollResult } from "../store/store.ts";

export const MAX_HANDSHAKE_BYTES = 4096;
export const MAX_REQUEST_BYTES = 128 << 20;

/** The first message of a client. The owner answers with `HandshakeResponse` or `HandshakeRejection`. Every release must read these three. */
export interface HandshakeRequest {
  readonly version: string;
  /** Stays the same when the client reconnects, so that the owner can find its receipts. */
  readonly client: string;
  readonly node: string | undefined;
}

export interface HandshakeResponse {
  readonly ownerPid: number;
  readonly ownerNode: string | undefined;
  /** Identifies the owner's lock. */
  readonly lockToken: string | undefined;
}

export interface HandshakeRejection {
  readonly rejection: EncodedError;
}

/** The methods of `JobStore` that the owner calls unchanged. */
export const FORWARDED_METHODS = [
  "list",
  "count",
  "listGroups",
  "listHistory",
  "getCounts",
  "listQueueStats",
  "prepareIndexes",
  "sumFailureCounts",
  "snapshot",
] as const;
export type ForwardedMethod = (typeof FORWARDED_METHODS)[number];

/** The arguments of each method. */
export type ArgumentsByMethod = Record<ForwardedMethod, unknown[]> & {
  /** Commits each call as its own transaction. */
  commit: [calls: NamedCall[]];
  query: [call: NamedCall];
  /** A query that also makes the other commits wait, until `commitAndUnlock` or a timeout. */
  lockAndQuery: [call: NamedCall];
  commitAndUnlock: [calls: NamedCall[]];
  /** Also subscribes to the later results of the same poll, which the owner labels with `subscription`. */
  poll: [node: string, handlers: string[], subscription: number];
  scanIndex: [index: string, key: string];
  /** The client is about to disconnect, and will not take over. */
  leave: [];
};

export type Request = {
  [Method in keyof ArgumentsByMethod]: {
    readonly id: number;
    /** The client has the responses to all requests with a lower id. */
    readonly oldestPendingId: number;
    readonly method: Method;
    readonly args: ArgumentsByMethod[Method];
  };
}[keyof ArgumentsByMethod];

export interface Response {
  readonly id: number;
  readonly result?: unknown;
  readonly error?: EncodedError;
  /** Some items of a long array. `result` has the last ones. */
  readonly part?: readonly unknown[];
}

/** The store has changed. It precedes the responses of the commit that changed it. */
export interface Notification {
  readonly poll?: EncodedPoll;
  readonly subscription?: number;
}

/** Requests contain internal structures, which only a patch release leaves unchanged. */
export function isCompatibleVersion(version: string): boolean {
  const [own, other] = [VERSION, version].map((text) => text.split(".", 2).join("."));
  return own === other;
}

export interface EncodedError {
  readonly code?: string;
  readonly message: string;
  readonly path?: InputPath | undefined;
}

export function encodeError(error: unknown): EncodedError {
  const message = getErrorMessage(error);
  return error instanceof CitrineError ? { code: error.code, message, path: error.path } : { message };
}

export function decodeError({ code, message, path }: EncodedError): Error {
  return code === undefined ? new Error(message) : new CitrineError(code, message, { path });
}

export type EncodedPoll = Omit<PollResult, "nextOutboxDue"> & { readonly nextOutboxDue: [string, number][] };

export const encodePoll = (poll: PollResult): EncodedPoll => ({ ...poll, nextOutboxDue: [...poll.nextOutboxDue] });
export const decodePoll = (poll: EncodedPoll): PollResult => ({ ...poll, nextOutboxDue: new Map(poll.nextOutboxDue) });
