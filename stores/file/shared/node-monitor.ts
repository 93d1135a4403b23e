import { FailureDetector } from "../../../lib/common/failure-detector.ts";
import type { NodeFiles } from "../ownership/node-files.ts";

/** For a node whose file is missing. */
const DEFAULT_LEASE_MS = 10_000;
/** A longer gap between two checks means that this process was not running, so it is not counted as silence. */
const MAX_CHECK_GAP_MS = 1000;

/** Finds the nodes whose process has ended or is frozen. */
export class NodeMonitor {
  readonly #files: NodeFiles;
  readonly #detector = new FailureDetector();
  #lastCheckMs = performance.now();

  constructor(files: NodeFiles) {
    this.#files = files;
  }

  /** Call periodically. */
  findFailedNodes(nodeIds: readonly string[]): string[] {
    const nowMs = performance.now();
    this.#detector.addConnectedTime(Math.min(nowMs - this.#lastCheckMs, MAX_CHECK_GAP_MS));
    this.#lastCheckMs = nowMs;
    const statuses = new Map(nodeIds.map((id) => [id, this.#files.readStatus(id)]));
    this.#detector.observe(statuses.entries().map(([id, status]) => [id, status?.heartbeatMs ?? 0]));
    return nodeIds.filter((id) => {
      const { isAlive, leaseMs = DEFAULT_LEASE_MS, heartbeatMs = Date.now() } = statuses.get(id) ?? {};
      // The silence may have begun before this process took over. The clock may also have jumped, so part of it is observed.
      const requiredSilenceMs = Date.now() - heartbeatMs >= leaseMs ? leaseMs / 2 : leaseMs;
      return isAlive === false || this.#detector.getMsSinceHeartbeat(id) >= requiredSilenceMs;
    });
  }
}
