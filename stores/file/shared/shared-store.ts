// A state directory that several processes use. At any time this process is one of:
// - the owner (shared-owner.ts), which has the records in memory and serves the others (session.ts);
// - a client (lib/ipc/owner-client.ts), which sends named calls, and runs callbacks optimistically;
// - between the two (election.ts). Its requests then wait, and receipts (receipts.ts) keep them from being repeated.
import { existsSync } from "node:fs";
import { computeBackoffDelay } from "../../../lib/common/backoff.ts";
import { CitrineError, getErrorMessage } from "../../../lib/common/errors.ts";
import { forEachYielding } from "../../../lib/common/iteration.ts";
import { runOptimistically } from "../../../lib/ipc/optimistic-transaction.ts";
import { OwnerClient } from "../../../lib/ipc/owner-client.ts";
import type { ForwardedMethod } from "../../../lib/ipc/protocol.ts";
import type { HistoryRecord } from "../../../lib/model/records.ts";
import type { Indexed, IndexName, Records, Table } from "../../../lib/model/tables.ts";
import type {
  FailureCountQuery,
  FailureTotals,
  HistoryQuery,
  JobStore,
  ListFilter,
  ListQuery,
  PollResult,
  QueueStats,
  RemoteExecutor,
  ResumableDecide,
  Speculation,
  StoreContext,
  StoreCounts,
  StoreHealth,
  StoreView,
  TransactionResult,
  TransactOptions,
} from "../../../lib/store/store.ts";
import { sleep, systemClock } from "../../../lib/time/clock/clock.ts";
import { withTimeout } from "../../../lib/time/clock/timeout.ts";
import { assertNoDatabaseClient } from "../../memory/ram-store.ts";
import { ExclusiveStore, type ExclusiveStoreOptions } from "../exclusive-store.ts";
import { createClosedError, hasErrorCode } from "../io/errors.ts";
import type { StateDirectory } from "../io/state-directory.ts";
import type { ControlSocket } from "../ownership/control-socket.ts";
import { createOwnershipLostError, DEFAULT_LOCK_TIMEOUT_MS } from "../ownership/lock.ts";
import { NodeFiles } from "../ownership/node-files.ts";
import { Election, STALL_THRESHOLD_MS } from "./election.ts";
import { SharedOwner } from "./shared-owner.ts";

/** How long `open` waits for a process that does not share the directory, such as a command, to release it. */
const OPEN_RETRY_MS = 1000;
const LEAVE_TIMEOUT_MS = 1000;
const TAKEOVER_BACKOFF = { initialDelayMs: 200, maxDelayMs: 5000 };
/** Added to the lock timeout, after which a frozen owner is replaced, before a silent owner counts as a problem. */
const TAKEOVER_ALLOWANCE_MS = 5000;

/** One period from `open` to `close`. */
export class SharedStore implements Omit<JobStore, "capabilities" | "open" | typeof Symbol.asyncDispose> {
  readonly #directory: StateDirectory;
  readonly #options: ExclusiveStoreOptions;
  readonly #socket: ControlSocket;
  readonly #context: StoreContext;
  readonly #lockTimeoutMs: number;
  readonly #nodeFiles: NodeFiles;
  readonly #client: OwnerClient;
  readonly #election: Election;
  readonly #stopController = new AbortController();
  readonly #remoteCalls = new Set<Promise<unknown>>();
  readonly #remote: RemoteExecutor = {
    commit: (call) => this.#trackCall(this.#client.commit(call)),
    query: (call) => this.#trackCall(this.#client.query(call)),
  };
  #owner: SharedOwner | undefined;
  /** The same as `#owner`, once the requests from before the takeover have been queued. */
  #localOwner: SharedOwner | undefined;
  #failover: Promise<void> | undefined;
  #stallTimer: NodeJS.Timeout | undefined;
  #closing: Promise<void> | undefined;

  constructor(directory: StateDirectory, options: ExclusiveStoreOptions, socket: ControlSocket, context: StoreContext) {
    this.#directory = directory;
    this.#options = options;
    this.#socket = socket;
    this.#context = context;
    this.#lockTimeoutMs = options.timeoutMs ?? DEFAULT_LOCK_TIMEOUT_MS;
    this.#nodeFiles = new NodeFiles(directory.path);
    this.#client = new OwnerClient(context, () => {
      this.#election.onClientStateChange();
      if (this.#client.ownerPid !== undefined) this.#nodeFiles.restoreOwn();
      this.#startFailoverIfNeeded();
    });
    this.#election = new Election(socket.path, this.#client);
  }

  async open(): Promise<void> {
    const { signal = this.#stopController.signal, wait } = this.#options;
    try {
      this.#owner = this.#localOwner = await this.#electOwner(wait ? Infinity : OPEN_RETRY_MS, signal);
      if (this.#owner) this.#client.disconnect();
      else signal.throwIfAborted();
    } catch (error) {
      this.#client.close(createClosedError(this.#directory.path));
      throw error;
    }
    this.#stallTimer = setInterval(() => {
      this.#nodeFiles.restoreOwn();
      this.#startFailoverIfNeeded();
    }, STALL_THRESHOLD_MS).unref();
    this.#startFailoverIfNeeded();
  }

  close(): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  get remote(): RemoteExecutor | undefined {
    return this.#closing || this.#getLocalOwner() ? undefined : this.#remote;
  }

  transact<R>(decide: (view: StoreView) => TransactionResult<R>, options?: TransactOptions): Promise<R> {
    if (this.#closing) return Promise.reject(createClosedError(this.#directory.path));
    if (options?.client !== undefined) return Promise.try(assertNoDatabaseClient, options) as Promise<never>;
    const owner = this.#getLocalOwner();
    return owner ? this.#transactAsOwner(owner, decide) : this.#transactAsClient(decide);
  }

  async speculate<R>(compute: ResumableDecide<R>): Promise<Speculation<R> | undefined> {
    return this.#getLocalOwner()?.store.speculate(compute);
  }

  read<R>(query: (view: StoreView) => R): Promise<R> {
    const store = this.#getLocalOwner()?.store;
    return store ? store.read(query) : this.#transactAsClient((view) => ({ writes: undefined, result: query(view) }));
  }

  /** Only a started scheduler polls, and it does so before it registers as a node. */
  async poll(node: string, handlers: ReadonlySet<string>): Promise<PollResult> {
    const { scheduler, leaseMs } = this.#context;
    if (scheduler && leaseMs && !this.#closing) this.#nodeFiles.createOwn(scheduler.node, leaseMs);
    return this.#getLocalOwner()?.store.poll(node, handlers) ?? this.#trackCall(this.#client.poll(node, handlers));
  }

  async scanIndex<I extends IndexName>(index: I, key: string, visitor: (record: Indexed<I>) => void): Promise<void> {
    const store = this.#getLocalOwner()?.store;
    if (store) return store.scanIndex(index, key, visitor);
    const records = await this.#trackCall(this.#client.request<Indexed<I>[]>("scanIndex", index, key));
    await forEachYielding(records, visitor);
  }

  list<T extends Table>(table: T, query: ListQuery = {}): Promise<Records[T][]> {
    return this.#callOwner("list", table, query.limit === Infinity ? { ...query, limit: undefined } : query);
  }

  count(table: Table, filter?: ListFilter): Promise<number> {
    return this.#callOwner("count", table, filter);
  }

  listGroups(table: "jobs" | "triggers"): Promise<string[]> {
    return this.#callOwner("listGroups", table);
  }

  listHistory(query: HistoryQuery): Promise<HistoryRecord[]> {
    return this.#callOwner("listHistory", { ...query, limit: Math.min(query.limit, Number.MAX_SAFE_INTEGER) });
  }

  getCounts(): Promise<StoreCounts> {
    return this.#callOwner("getCounts");
  }

  sumFailureCounts(query: FailureCountQuery): Promise<FailureTotals> {
    return this.#callOwner("sumFailureCounts", query);
  }

  prepareIndexes(names: readonly IndexName[]): Promise<void> {
    return this.#callOwner("prepareIndexes", names);
  }

  listQueueStats(): Promise<QueueStats[]> {
    return this.#callOwner("listQueueStats");
  }

  snapshot(): Promise<void> {
    return this.#callOwner("snapshot");
  }

  getHealth(): StoreHealth {
    const health = this.#localOwner?.store.getHealth();
    if (health) return { ...health, details: { ...health.details, role: "owner", ownerPid: process.pid } };
    const { ownerPid, stalledMs } = this.#client;
    const directory = this.#directory.path;
    const details = { directory, role: "client", ...(ownerPid !== undefined && { ownerPid }) };
    if (stalledMs < this.#lockTimeoutMs + TAKEOVER_ALLOWANCE_MS) return { kind: "file", details };
    const problem = `The process that owns ${directory} has not answered for ${Math.floor(stalledMs / 1000)} s. A handler may be blocking its event loop.`;
    return { kind: "file", problem, details };
  }

  #getLocalOwner(): SharedOwner | undefined {
    this.#localOwner?.checkOwnership();
    return this.#localOwner;
  }

  #callOwner<R>(method: ForwardedMethod, ...args: unknown[]): Promise<R> {
    const store = this.#getLocalOwner()?.store;
    return store ? Reflect.apply(store[method], store, args) : this.#trackCall(this.#client.request(method, ...args));
  }

  /** Makes `close` and a manual clock wait for `call`. */
  #trackCall<R>(call: Promise<R>): Promise<R> {
    const activity = this.#context.clock.beginActivity("internal");
    const onSettled = (): void => {
      this.#remoteCalls.delete(call);
      activity.end();
    };
    this.#remoteCalls.add(call);
    call.then(onSettled, onSettled);
    return call;
  }

  #transactAsClient<R>(decide: (view: StoreView) => TransactionResult<R>): Promise<R> {
    return this.#trackCall(runOptimistically(this.#client, this.#context.clock.now(), decide));
  }

  /** If this process is fenced during the commit, the next owner may or may not have read the frame. */
  #transactAsOwner<R>(owner: SharedOwner, decide: (view: StoreView) => TransactionResult<R>): Promise<R> {
    let pendingCommit: { sequence: number; result: R } | undefined;
    const decideWithReceipt = (view: StoreView): TransactionResult<R> => {
      const decision = decide(view);
      if (!decision.writes) return decision;
      const { sequence, writes } = owner.addReceipt(view, decision.writes);
      pendingCommit = { sequence, result: decision.result };
      return { writes, result: decision.result };
    };
    return owner.commitMutex
      .runWhenUnlocked(() => owner.store.transact(decideWithReceipt))
      .catch(async (error) => {
        if (!owner.isLost) throw error;
        const receipt = pendingCommit && (await this.read((view) => view.get("receipts", owner.receiptId)));
        return pendingCommit && Number(receipt?.response) >= pendingCommit.sequence
          ? pendingCommit.result
          : this.#transactAsClient(decide);
      });
  }

  #electOwner(retryRejectionMs: number, signal: AbortSignal): Promise<SharedOwner | undefined> {
    const hasOwnerEnded = (token: string): boolean => token === this.#election.deadOwner?.lockToken;
    const openAsOwner = (signal: AbortSignal): Promise<SharedOwner> =>
      SharedOwner.open({
        store: new ExclusiveStore(
          this.#directory,
          { ...this.#options, wait: false, signal, hasOwnerEnded },
          this.#socket,
        ),
        directoryPath: this.#directory.path,
        getDeadNode: () => this.#election.deadOwner?.ownerNode,
        socket: this.#socket,
        nodeFiles: this.#nodeFiles,
        context: this.#context,
        onLost: () => {
          this.#localOwner = undefined;
          this.#startFailoverIfNeeded();
        },
      });
    return this.#election.run({ openAsOwner, retryRejectionMs, signal });
  }

  #startFailoverIfNeeded(): void {
    const hasOwner = this.#owner ? !this.#owner.isLost : this.#election.hasResponsiveOwner;
    if (hasOwner || this.#failover || !this.#stallTimer) return;
    this.#failover = Promise.resolve()
      .then(() => this.#failOver())
      .catch((error) => {
        this.#stop();
        this.#client.close(error);
        this.#context.onLockLost(error);
      })
      .finally(() => {
        this.#failover = undefined;
        this.#startFailoverIfNeeded();
      });
  }

  async #failOver(): Promise<void> {
    const { logger } = this.#context;
    const { path, journalDirectory } = this.#directory;
    const formerOwner = this.#owner;
    this.#owner = this.#localOwner = undefined;
    if (formerOwner) {
      logger.warn({ directory: path }, "Another process has taken over the state directory");
      this.#client.disconnect();
      await formerOwner.close();
    }
    // Taking over would create an empty store.
    if (!existsSync(journalDirectory)) throw createOwnershipLostError(path);
    const owner = await this.#electUntilWritable();
    this.#owner = owner;
    if (!owner || owner.isLost) return;
    logger.info({ directory: path }, "This process now owns the state directory");
    this.#client.connect(owner.connectLoopback());
    // Its response follows the queuing of all earlier requests, so later commits cannot overtake those.
    this.#client.request("getCounts").then(
      () => {
        if (!owner.isLost) this.#localOwner = owner;
        this.#context.onChange();
      },
      () => {},
    );
  }

  /** A full disk must not close every process in turn. */
  async #electUntilWritable(): Promise<SharedOwner | undefined> {
    const { signal } = this.#stopController;
    for (let failureCount = 1; ; failureCount++) {
      try {
        return await this.#electOwner(this.#options.wait ? Infinity : this.#lockTimeoutMs, signal);
      } catch (error) {
        if (!hasErrorCode(error, "STORE_WRITE_FAILED")) throw error;
        if (failureCount === 1)
          this.#context.logger.error({ error: getErrorMessage(error) }, "Could not take over the state directory");
        await sleep(systemClock, computeBackoffDelay(failureCount, TAKEOVER_BACKOFF), signal).catch(() => {});
      }
    }
  }

  #stop(): void {
    clearInterval(this.#stallTimer);
    this.#stallTimer = undefined;
    this.#stopController.abort();
  }

  async #close(): Promise<void> {
    while (this.#remoteCalls.size > 0 && !this.getHealth().problem)
      await withTimeout(Promise.allSettled(this.#remoteCalls), STALL_THRESHOLD_MS, () => {});
    // An owner that closes at the same time relies on this process to take over and write the final snapshot.
    if (this.#client.isConnected || !this.#owner) {
      const leaveResponse = this.#remoteCalls.size === 0 ? this.#client.request("leave") : Promise.resolve();
      await withTimeout(leaveResponse, LEAVE_TIMEOUT_MS, () => {}).catch(() => {});
    }
    this.#stop();
    await this.#failover;
    const message = `The store in ${this.#directory.path} was closed before its owner answered. A change that was in flight may have been applied.`;
    this.#client.close(
      this.#remoteCalls.size > 0
        ? new CitrineError("STORE_UNAVAILABLE", message)
        : createClosedError(this.#directory.path),
    );
    this.#nodeFiles.removeOwn();
    this.#localOwner = undefined;
    await this.#owner?.close();
  }
}
