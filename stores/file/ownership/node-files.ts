// Each started scheduler of a shared directory has a file in `nodes/`. It identifies the process, and its modification
// time is the heartbeat.
import fs from "node:fs";
import { join } from "node:path";
import { inheritParentOwner } from "../io/file-owner.ts";
import { startFileHeartbeat } from "./heartbeat-thread.ts";
import { getOwnIdentity, ignoreErrors, isProcessAlive, type ProcessIdentity } from "./process-identity.ts";

const HEARTBEATS_PER_LEASE = 8;
const ABANDONED_AFTER_MS = 3_600_000;

export interface NodeStatus {
  readonly identity: ProcessIdentity;
  /** Undefined if only the heartbeat can show it. */
  readonly isAlive: boolean | undefined;
  readonly heartbeatMs: number;
  readonly leaseMs: number;
}

export class NodeFiles {
  readonly #directory: string;
  readonly #ownIdentity = getOwnIdentity();
  #ownFile: { id: string; leaseMs: number; heartbeat: Disposable } | undefined;

  constructor(stateDirectory: string) {
    this.#directory = join(stateDirectory, "nodes");
  }

  /** Does nothing after the first call. */
  createOwn(id: string, leaseMs: number): void {
    if (this.#ownFile) return;
    this.#write(id, leaseMs);
    this.#ownFile = { id, leaseMs, heartbeat: startFileHeartbeat(this.#getPath(id), leaseMs / HEARTBEATS_PER_LEASE) };
  }

  /** An owner removes the file of a node that it considers failed. */
  restoreOwn(): void {
    const ownFile = this.#ownFile;
    if (ownFile && !fs.existsSync(this.#getPath(ownFile.id)))
      ignoreErrors(() => this.#write(ownFile.id, ownFile.leaseMs));
  }

  removeOwn(): void {
    if (!this.#ownFile) return;
    this.#ownFile.heartbeat[Symbol.dispose]();
    this.remove(this.#ownFile.id);
    this.#ownFile = undefined;
  }

  remove(id: string): void {
    ignoreErrors(() => fs.unlinkSync(this.#getPath(id)));
  }

  /** Removes the files of processes that ended without being registered as nodes. */
  removeAbandoned(registeredIds: ReadonlySet<string>): void {
    for (const id of this.#listIds()) {
      const status = registeredIds.has(id) ? undefined : this.readStatus(id);
      if (status && !(status.isAlive ?? Date.now() - status.heartbeatMs < ABANDONED_AFTER_MS)) this.remove(id);
    }
  }

  readStatus(id: string): NodeStatus | undefined {
    return ignoreErrors(() => {
      const path = this.#getPath(id);
      const { leaseMs, ...identity } = JSON.parse(fs.readFileSync(path, "utf8"));
      return {
        identity,
        leaseMs,
        isAlive: isProcessAlive(identity, this.#ownIdentity),
        heartbeatMs: fs.statSync(path).mtimeMs,
      };
    });
  }

  findLiveProcess(): ProcessIdentity | undefined {
    return this.#listIds()
      .map((id) => this.readStatus(id))
      .find((status) => status && (status.isAlive ?? Math.abs(Date.now() - status.heartbeatMs) < status.leaseMs))
      ?.identity;
  }

  #listIds(): string[] {
    return ignoreErrors(() => fs.readdirSync(this.#directory).map(decodeURIComponent)) ?? [];
  }

  #getPath(id: string): string {
    return join(this.#directory, encodeURIComponent(id));
  }

  #write(id: string, leaseMs: number): void {
    const path = this.#getPath(id);
    if (!fs.existsSync(this.#directory)) ignoreErrors(() => fs.mkdirSync(this.#directory, 0o700));
    fs.writeFileSync(path, JSON.stringify({ ...this.#ownIdentity, shared: true, leaseMs }), { mode: 0o600 });
    for (const created of [this.#directory, path]) inheritParentOwner(created);
  }
}
