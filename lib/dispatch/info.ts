// The results of a manager's queries: plain data with Dates. They never include an agent's parameters.
import type { LaunchMode } from "./launch.ts";

/** A stored pool of hosts. */
export interface PoolInfo {
  name: string;
  servers: string[];
  /** For each application that has a launch on this pool, the servers on which its host is alive. */
  liveServers: { application: string; servers: string[] }[];
  /** The `apply` source that declares it; undefined if it was set by a call. */
  source: string | undefined;
}

/**
 * `off`: the host reported its shutdown. `lost`: a manager saw its lease expire. `unknown`: its lease has passed since
 * `lastSeen`, and no manager has been able to tell why, as during a broker outage.
 */
export type HostState = "on" | "draining" | "off" | "lost" | "unknown";

/** A host, as the agent manager last saw it. */
export interface HostInfo {
  name: string;
  application: string;
  state: HostState;
  alive: boolean;
  incarnation: number;
  lastSeen: Date;
  /** How many scheduled launches it was running at its last heartbeat. */
  load: number;
  /** The ASAP launches assigned to it. */
  launches: string[];
}

/** The state of an ASAP launch on one host. `failed`: the host lacks an agent. `unknown`: the host's state is. */
export type AssignmentState = "starting" | "running" | "stopping" | "failed" | "unknown";

/** A stored launch and its current state. */
export interface LaunchInfo {
  name: string;
  application: string;
  pool: string;
  mode: LaunchMode;
  asap: boolean;
  paused: boolean;
  /** Each agent's `agentId`. */
  agents: string[];
  source: string | undefined;
  /** The hosts to which an ASAP launch is assigned, with the last error on each. */
  hosts: { name: string; state: AssignmentState; error: string | undefined }[];
  /** A sentence that says where the launch runs or can run, or why it cannot. */
  summary: string;
}

/** All pools, hosts and launches of an agent manager. */
export interface DispatchStatus {
  broker: { name: string; connected: boolean };
  pools: PoolInfo[];
  hosts: HostInfo[];
  launches: LaunchInfo[];
}

/** The condition of an agent manager and its broker connection. */
export interface DispatchHealth {
  ok: boolean;
  /** One sentence for each problem. Empty if `ok`. */
  problems: string[];
}

/** One difference between the declared and the stored pools or launches. */
export interface DispatchChange {
  kind: "pool" | "launch" | "trigger";
  group: string;
  name: string;
  action: "add" | "change" | "remove" | "move" | "keep";
  /** The fields that differ, or why it is kept. */
  details: string[];
  /** A trigger's next fire time without and with the change. */
  before?: Date | undefined;
  after?: Date | undefined;
}

/** The scheduler's `Plan`, for pools, launches and their triggers. */
export interface DispatchPlan {
  changes: DispatchChange[];
  unchanged: number;
}
