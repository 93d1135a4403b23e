import { randomBytes } from "node:crypto";
import { type Duplex, duplexPair } from "node:stream";
import { setImmediate } from "node:timers/promises";
import type { Logger } from "../../../lib/common/logger.ts";
import type { HandshakeResponse } from "../../../lib/ipc/protocol.ts";
import type { ReceiptRecord } from "../../../lib/model/records.ts";
import { DETACHED_NODE } from "../../../lib/model/records.ts";
import { ChangeSet } from "../../../lib/store/change-set.ts";
import type { PollResult, StoreContext, StoreView, TransactionResult, WriteSet } from "../../../lib/store/store.ts";
import { systemClock } from "../../../lib/time/clock/clock.ts";
import { recoverLostNode } from "../../../lib/transitions/cluster/lease.ts";
import { recordAlerts } from "../../../lib/transitions/monitoring/alerts.ts";
import type { ExclusiveStore } from "../exclusive-store.ts";
import type { ControlSocket } from "../ownership/control-socket.ts";
import type { DirectoryOwner } from "../ownership/directory-owner.ts";
import { readLockToken } from "../ownership/lock.ts";
import type { NodeFiles } from "../ownership/node-files.ts";
import { CommitMutex } from "./commit-mutex.ts";
import { NodeMonitor } from "./node-monitor.ts";
import { createPurgeWrites, createReceiptWrites, RECEIPT_RETENTION_MS } from "./receipts.ts";
import { Session, type SessionHost } from "./session.ts";

const MONITOR_INTERVAL_MS = 250;
/** Far shorter than the shortest lock timeout, before which no other process can take over. */
const FENCE_CHECK_INTERVAL_MS = 200;

export interface OwnerDependencies {
  readonly directoryPath: string;
  /** Not yet open. */
  readonly store: ExclusiveStore;
  readonly socket: ControlSocket;
  readonly nodeFiles: NodeFiles;
  readonly context: StoreContext;
  /** Returns the node of the previous owner, if that is known to have died. */
  getDeadNode(): string | undefined;
  /** Another process has taken the directory. */
  onLost(): void;
}

/** One period in which this process owns a shared directory, and serves the other processes. */
export class SharedOwner implements SessionHost {
  readonly store: ExclusiveStore;
  readonly commitMutex = new CommitMutex();
  readonly logger: Logger;
  /** The receipt of this process's own commits. Its response is the sequence of the last frame that contained one. */
  readonly receiptId = `${randomBytes(9).toString("base64url")}/0`;
  isLost = false;
  handshakeResponse!: HandshakeResponse;
  readonly #dependencies: OwnerDependencies;
  readonly #sessions = new Set<Session>();
  /** The session through which this process completes the requests that it made as a client. */
  #loopback: Session | undefined;
  #directoryOwner!: DirectoryOwner;
  #lastReceipt: { record: ReceiptRecord; sequence: number } | undefined;
  #monitorTimer: NodeJS.Timeout | undefined;
  #fenceCheckedAtMs = 0;
  #hasClientWrites = false;
  #isClosing = false;

  private constructor(dependencies: OwnerDependencies) {
    this.store = dependencies.store;
    this.logger = dependencies.context.logger;
    this.#dependencies = dependencies;
  }

  /** Waits for the lock, loads the directory and starts to serve. */
  static async open(dependencies: OwnerDependencies): Promise<SharedOwner> {
    const { store, socket, context, nodeFiles } = dependencies;
    const owner = new SharedOwner(dependencies);
    await store.open({
      ...context,
      onSync: (durationMs) => owner.#handleCommit(durationMs),
      onChange() {
        context.onChange();
        for (const session of owner.#sessions) session.notify();
      },
      onLockLost: () => owner.#handleLockLost(),
    });
    owner.#directoryOwner = store.owner as DirectoryOwner;
    const lockToken = readLockToken(dependencies.directoryPath);
    owner.handshakeResponse = { ownerPid: process.pid, ownerNode: context.scheduler?.node, lockToken };
    if (owner.isLost) return owner;
    socket.onPeerConnection = (connection) => owner.#sessions.add(new Session(connection, owner));
    const monitor = new NodeMonitor(nodeFiles);
    owner.#monitorTimer = setInterval(() => owner.#checkNodes(monitor), MONITOR_INTERVAL_MS).unref();
    owner.#checkNodes(monitor);
    owner.#recoverUnregisteredNodes();
    const deadNode = dependencies.getDeadNode();
    if (deadNode !== undefined) owner.#recoverNode(deadNode, "whose process ended");
    owner.#purgeReceipts();
    nodeFiles.removeAbandoned(new Set(owner.#directoryOwner.memory.tables.records.nodes.keys()));
    return owner;
  }

  /** Returns a connection to this owner from its own process. */
  connectLoopback(): Duplex {
    const [ownerEnd, clientEnd] = duplexPair();
    this.#loopback = new Session(ownerEnd, this);
    return clientEnd;
  }

  /** Returns the sequence of the frame that will contain `writes`, and the writes with this process's receipt. */
  addReceipt(view: StoreView, writes: WriteSet): { sequence: number; writes: WriteSet } {
    const sequence = this.#directoryOwner.journal.position.sequence + 1;
    const last = this.#lastReceipt;
    if (last?.sequence === sequence && view.get("receipts", this.receiptId) === last.record)
      return { sequence, writes };
    const record = { id: this.receiptId, response: String(sequence), purgeAt: view.now + RECEIPT_RETENTION_MS };
    this.#lastReceipt = { record, sequence };
    const receipts = new Map(writes.tables.receipts).set(record.id, record);
    return { sequence, writes: { ...writes, tables: { ...writes.tables, receipts } } };
  }

  /** A commit checks the fence itself. This keeps a process that was frozen from answering reads from its old state. */
  checkOwnership(): void {
    const nowMs = performance.now();
    if (nowMs - this.#fenceCheckedAtMs < FENCE_CHECK_INTERVAL_MS) return;
    this.#fenceCheckedAtMs = nowMs;
    try {
      this.#directoryOwner.journal.checkFence();
    } catch (error) {
      this.#directoryOwner.committer.handleWriteError(error);
    }
  }

  pollNow(node: string, handlers: ReadonlySet<string>): PollResult {
    const { tables } = this.#directoryOwner.memory;
    tables.now = this.#dependencies.context.clock.now();
    return tables.poll(node, handlers);
  }

  onHandshake(session: Session): void {
    for (const other of this.#sessions) {
      // Deleting it first keeps the client's runs from being recovered.
      if (
        other !== session &&
        other.handshakeRequest?.client === session.handshakeRequest?.client &&
        this.#sessions.delete(other)
      )
        other.close();
    }
  }

  onWrite(): void {
    this.#hasClientWrites = true;
  }

  /** A client keeps its connection until its process ends, or it closes. */
  onClose(session: Session): void {
    const node = session.handshakeRequest?.node;
    // While it takes over, a process may connect to its own socket.
    const isPeer = node !== undefined && node !== this.#dependencies.context.scheduler?.node;
    if (this.#sessions.delete(session) && isPeer) this.#recoverNode(node, "whose process ended");
  }

  async close(): Promise<void> {
    clearInterval(this.#monitorTimer);
    if (!this.isLost) {
      // The clients are served meanwhile, so that this does not add to their pause.
      await this.#directoryOwner.snapshots.stopAndWait();
      const writes = this.#lastReceipt && createReceiptWrites(undefined, [this.receiptId]);
      await this.commitMutex
        .runWhenUnlocked(() => this.store.transact(() => ({ writes, result: undefined })))
        .catch(() => {});
    }
    const isHandover = this.isLost || this.#sessions.values().some(({ isSuccessor }) => isSuccessor);
    this.#closeSessions();
    await this.store.close({ isHandover });
  }

  #closeSessions(): void {
    this.#isClosing = true;
    this.#dependencies.socket.onPeerConnection = undefined;
    const sessions = [...this.#sessions];
    this.#sessions.clear();
    for (const session of sessions) session.close();
    this.#loopback?.close();
  }

  /** The clients get no error: they resend their requests to the next owner. */
  #handleLockLost(): void {
    this.isLost = true;
    this.#closeSessions();
    this.#dependencies.onLost();
  }

  #handleCommit(durationMs: number): void {
    const { context } = this.#dependencies;
    for (const session of this.#sessions) session.onCommit();
    context.onSync(durationMs);
    if (this.#hasClientWrites) context.onChange();
    this.#hasClientWrites = false;
    if (context.clock === systemClock || this.#sessions.size === 0) return;
    // A manual clock must not advance before the schedulers that share it have read their notifications.
    const activity = context.clock.beginActivity("internal");
    void setImmediate()
      .then(() => setImmediate())
      .then(() => activity.end());
  }

  #checkNodes(monitor: NodeMonitor): void {
    const { context, socket } = this.#dependencies;
    this.checkOwnership();
    if (this.#isClosing) return;
    socket.restore().catch(() => {});
    const nodeIds = [...this.#directoryOwner.memory.tables.records.nodes.keys()];
    for (const node of monitor.findFailedNodes(nodeIds.filter((id) => id !== context.scheduler?.node))) {
      // If the process wakes, it must reconnect, which restores its file.
      for (const session of this.#sessions)
        if (session.handshakeRequest?.node === node && this.#sessions.delete(session)) session.close();
      this.#recoverNode(node, "that has no heartbeat");
    }
  }

  #purgeReceipts(): void {
    const decide = (view: StoreView): TransactionResult<void> => ({
      writes: createPurgeWrites(view),
      result: undefined,
    });
    this.store.transact(decide).catch(() => {});
  }

  /** An owner without `shared` registers no node. */
  #recoverUnregisteredNodes(): void {
    const { tables } = this.#directoryOwner.memory;
    if (tables.getCounts().running === 0) return;
    for (const node of new Set(tables.records.fires.values().map((fire) => fire.node)))
      if (node !== undefined && node !== DETACHED_NODE && !tables.records.nodes.has(node))
        this.#recoverNode(node, "whose process ended");
  }

  /** After a failure the node stays registered, so the monitor tries again. */
  #recoverNode(node: string, cause: string): void {
    const decide = (view: StoreView): TransactionResult<number> => {
      const changeSet = new ChangeSet(view);
      const isKnown = view.get("nodes", node) !== undefined || view.find("firesByNode", node, 1).length > 0;
      this.#hasClientWrites ||= isKnown;
      const runCount = isKnown ? recoverLostNode(changeSet, node) : 0;
      const alertPolicy = view.get("nodes", node)?.alertPolicy;
      if (alertPolicy) recordAlerts(changeSet, alertPolicy);
      return { writes: changeSet.writes, result: runCount };
    };
    this.commitMutex
      .runWhenUnlocked(() => this.store.transact(decide))
      .then((runCount) => {
        // Only the commit proves that this process is still the owner. A former one sees its clients leave, too.
        this.#dependencies.nodeFiles.remove(node);
        if (runCount > 0) this.logger.warn({ node, runs: runCount }, `Recovered the runs of a node ${cause}`);
      })
      .catch(() => {});
  }
}
