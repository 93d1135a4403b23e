// Node leases, and recovery of the fires of nodes that are gone.
import { DETACHED_NODE, type FireRecord, type NodeRecord } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import type { DueQueue, RecordView, StoreView } from "../../store/store.ts";
import { markBlockedAsMisfired } from "../blocking/block.ts";
import { blockUnhandledRecords, unblockHandlers } from "../blocking/missing-handlers.ts";
import { recoverFires } from "../fires/complete.ts";
import { lostNodes } from "../monitoring/event-log.ts";

const MAX_MARKED_PER_REASON = 1000;

/** On a store without leases, every running fire of another node was preempted by a crash. Returns their count. */
export function recoverOrphanedFires(changeSet: ChangeSet, view: StoreView, node: string): number {
  const orphans = changeSet
    .getAll("fires")
    .filter((fire) => fire.node !== undefined && fire.node !== node && fire.node !== DETACHED_NODE);
  recoverFires(changeSet, orphans, false);
  markBlockedAsMisfired(changeSet, view, MAX_MARKED_PER_REASON);
  return orphans.length;
}

export function hasValidLease(view: RecordView, node: string): boolean {
  return (view.get("nodes", node)?.leaseUntil ?? 0) > view.now;
}

export interface Heartbeat {
  readonly node: Omit<NodeRecord, "startedAt" | "leaseUntil">;
  readonly leaseMs: number;
  /** Peers that the failure detector suspects. Each is expired if its lease has also run out. */
  readonly suspectedPeers: readonly string[];
  /** Due queues whose handler this node lacks. */
  readonly unhandledQueues: readonly DueQueue[];
}

export interface HeartbeatResult {
  /** The running fires that the store assigns to this node. */
  readonly ownFires: readonly FireRecord[];
  /** Each with the number of fires recovered from it. */
  readonly expiredNodes: readonly { node: string; runs: number }[];
  readonly livePeers: readonly NodeRecord[];
  readonly peersHaveRuns: boolean;
}

export function renewLease(changeSet: ChangeSet, view: StoreView, heartbeat: Heartbeat): HeartbeatResult {
  const { node, leaseMs, suspectedPeers, unhandledQueues } = heartbeat;
  // If this node's lease expired during a store outage, peers could not renew theirs either.
  const canExpirePeers = hasValidLease(changeSet, node.id);
  const nodes = changeSet.getAll("nodes");
  const peers = nodes.filter(({ id }) => id !== node.id);
  const startedAt = nodes.find(({ id }) => id === node.id)?.startedAt ?? changeSet.now;
  changeSet.put("nodes", { ...node, startedAt, leaseUntil: changeSet.now + leaseMs });
  if (!changeSet.shouldDefer?.("unblock")) unblockHandlers(changeSet, view, node.handlers);
  const isExpired = (peer: NodeRecord): boolean =>
    canExpirePeers && peer.leaseUntil < changeSet.now && suspectedPeers.includes(peer.id);
  const expiredNodes = peers
    .filter(isExpired)
    .flatMap(({ id }) =>
      changeSet.shouldDefer?.(`expire ${id}`) ? [] : [{ node: id, runs: recoverLostNode(changeSet, id) }],
    );
  const livePeers = peers.filter(({ id }) => !expiredNodes.some((expired) => expired.node === id));
  if (canExpirePeers && !changeSet.shouldDefer?.("block")) {
    const peerHandlers = new Set(livePeers.flatMap((peer) => peer.handlers));
    blockUnhandledRecords(
      changeSet,
      view,
      unhandledQueues.filter(({ handler }) => !peerHandlers.has(handler)),
    );
  }
  // A renewal must not wait for, or conflict with, a transaction that changes a running fire.
  const findFires = (id: string, limit?: number): FireRecord[] =>
    view.findUnvalidated?.("firesByNode", id, limit) ?? changeSet.find("firesByNode", id, limit);
  return {
    ownFires: findFires(node.id),
    expiredNodes,
    livePeers,
    peersHaveRuns: livePeers.flatMap(({ id }) => findFires(id, 1)).length > 0,
  };
}

/** Returns the number of running fires that the node still had. */
export function deregisterNode(changeSet: ChangeSet, node: string): number {
  const fires = changeSet.find("firesByNode", node);
  recoverFires(changeSet, fires, true);
  changeSet.delete("nodes", node);
  return fires.length;
}

/** Deregisters a node that ended without closing, and records its loss. */
export function recoverLostNode(changeSet: ChangeSet, id: string): number {
  const node = changeSet.get("nodes", id);
  const runs = deregisterNode(changeSet, id);
  if (node) {
    const { host, pid, handlers, startedAt } = node;
    lostNodes.add(changeSet, [{ id, at: changeSet.now, host, pid, handlers, startedAt, runs }]);
  }
  return runs;
}
