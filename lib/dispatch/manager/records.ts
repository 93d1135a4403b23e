// The managers' stored records. Keys join names with "|", which only the name of a launch or a pool may contain.
import type { ChangeSet, RecordView } from "../../extension.ts";
import type { AssignmentState, HostState } from "../info.ts";
import type { LaunchJobField, LaunchMode, ParsedLaunch } from "../launch.ts";
import { computeExecutionId } from "../protocol.ts";
import type { AgentResult, HostIdentity, RunOutcome } from "../report.ts";

export interface PoolRecord {
  readonly name: string;
  readonly servers: readonly string[];
  readonly source?: string | undefined;
}

/** The engine stores the launch's triggers, and the fields of its job. */
export interface LaunchRecord extends Omit<ParsedLaunch, "triggers" | LaunchJobField> {
  readonly name: string;
  /** A hash of the fields that a start command carries. */
  readonly revision: string;
  readonly source?: string | undefined;
}

/** One incarnation of a host. Each has its own lease, because two may overlap during a deployment. */
export interface HostRecord extends HostIdentity {
  readonly state: Exclude<HostState, "unknown">;
  /** The sequence number of its latest report about itself or an ASAP launch. */
  readonly sequence: number;
  readonly lastSeenAt: number;
  readonly leaseMs: number;
  readonly load: number;
  /** The nodes whose managers have seen its lease expire since that report. */
  readonly suspectedBy?: readonly string[] | undefined;
}

/** An ASAP launch on one incarnation of a host. It exists until the launch is known not to run there. */
export interface AssignmentRecord {
  readonly launch: string;
  readonly state: Exclude<AssignmentState, "failed" | "unknown">;
  readonly token: number;
  /** Absent if the assignment was adopted from a heartbeat. */
  readonly revision?: string | undefined;
  /** The latest command: its outbox id, and how many commands have been created with this `token`. */
  readonly command?: { readonly id: string; readonly createdAt: number; readonly sendCount: number } | undefined;
  /** A heartbeat showed that the host has not executed the command. */
  readonly unacknowledged?: boolean | undefined;
  readonly lastResultSequence?: number | undefined;
  /** The host lacks one of the launch's agents. */
  readonly isAgentMissing?: boolean | undefined;
  readonly error?: string | undefined;
}

/** An incarnation of a host whose application is known from the context. */
export type HostReference = Omit<HostIdentity, "application">;

export const matchesHost = (a: HostReference) => (b: HostReference) =>
  a.host === b.host && a.incarnation === b.incarnation;

/** How a launch ended on one host. */
export interface HostResult {
  readonly outcome: RunOutcome;
  readonly startedAt: number;
  readonly duration?: number | undefined;
  readonly error?: string | undefined;
  readonly agents?: readonly Pick<AgentResult, "agentId" | "outcome">[] | undefined;
}

/** A host that reported starting an execution. */
export interface Claimant extends HostReference {
  readonly updatedAt: number;
  /** `interrupted`: the host reported that outcome. `lost`: the host ended without reporting a result. */
  readonly state: "running" | "finished" | "interrupted" | "lost";
  /** Kept until it is part of the fire's outcome. */
  readonly result?: HostResult | undefined;
}

/** One attempt of a scheduled launch. It exists from before the send until no further report is expected. */
export interface ExecutionRecord {
  readonly executionId: string;
  /** `open`: its fire waits for it. Absent in records of format version 1, whose fire ended with the send. */
  readonly state?: "open" | "settled" | undefined;
  /** The attempt in which its fire was detached. */
  readonly attempt?: number | undefined;
  /** The longest `maxExecutionTime` of its agents, if each has one. */
  readonly maxRunMs?: number | undefined;
  readonly launch: string;
  readonly application: string;
  readonly mode: LaunchMode;
  /** Copied to its history entries. */
  readonly origin: {
    readonly fire: string;
    readonly trigger: string;
    readonly job?: string | undefined;
    readonly retentionKey?: string | undefined;
  };
  readonly scheduledAt: number;
  /** The fire's data, kept for a resend until the execution is settled. */
  readonly data?: unknown;
  readonly expiresAt: number;
  /** Whether the message may have reached the broker. */
  readonly sent: boolean;
  /** Whether it may have done so more than once, so that hosts may claim it until it expires. */
  readonly duplicated?: boolean | undefined;
  /** In mode MANY, the hosts that were live when it was sent. */
  readonly expectedHosts: readonly HostReference[];
  readonly claimants: readonly Claimant[];
  /** A claim was denied and that host acknowledged the message, so the broker may have no copy left to redeliver. */
  readonly duplicateDropped?: boolean | undefined;
  readonly resendCount?: number | undefined;
  readonly reviewAt: number;
}

export interface RebalanceStateRecord {
  /** The highest token that was issued or reported. */
  readonly maxToken: number;
  readonly rebalanceRequested: boolean;
}

/** Typed access to the extension records of one type. `list` returns the records of one partition. */
class Collection<T> {
  readonly #type: string;

  constructor(type: string) {
    this.#type = type;
  }

  get(view: RecordView, key: string): T | undefined {
    const record = view.get("extensionRecords", this.#addPrefix(key));
    return record && JSON.parse(record.value);
  }

  list(view: RecordView, partition = "", limit?: number): T[] {
    return view.find("extensionRecordsByKind", this.#addPrefix(partition), limit).map(({ value }) => JSON.parse(value));
  }

  put(changeSet: ChangeSet, key: string, value: T, partition = ""): void {
    const record = { id: this.#addPrefix(key), kind: this.#addPrefix(partition), value: JSON.stringify(value) };
    changeSet.put("extensionRecords", record);
  }

  delete(changeSet: ChangeSet, key: string): void {
    changeSet.delete("extensionRecords", this.#addPrefix(key));
  }

  #addPrefix(key: string): string {
    return key ? `${this.#type}|${key}` : this.#type;
  }
}

export const pools = new Collection<PoolRecord>("pool");
/** Partitioned into "asap" and "scheduled". */
export const launches = new Collection<LaunchRecord>("launch");
export const hosts = new Collection<HostRecord>("host");
/** Partitioned by host key. */
export const assignments = new Collection<AssignmentRecord>("assignment");
/** Partitioned by `reviewAt`. `reviewTimes` lists the partitions. */
export const executions = new Collection<ExecutionRecord>("execution");
export const reviewTimes = new Collection<number>("review");
export const rebalanceState = new Collection<RebalanceStateRecord>("balance");

export const toHostKey = ({ application, host, incarnation }: HostIdentity): string =>
  `${application}|${host}|${incarnation}`;
export const toAssignmentKey = (host: HostIdentity, launch: string): string => `${toHostKey(host)}|${launch}`;

/** The `executionId` of the start or stop command with `token`. */
export const computeCommandId = (host: HostIdentity, launch: string, token: number): string =>
  computeExecutionId(`${toAssignmentKey(host, launch)}|${token}`);

export function putAssignment(changeSet: ChangeSet, host: HostIdentity, assignment: AssignmentRecord): void {
  assignments.put(changeSet, toAssignmentKey(host, assignment.launch), assignment, toHostKey(host));
}

export function listLaunches(view: RecordView): LaunchRecord[] {
  return [...launches.list(view, "scheduled"), ...launches.list(view, "asap")];
}

export function getServersByPool(view: RecordView): Map<string, readonly string[]> {
  return new Map(pools.list(view).map(({ name, servers }) => [name, servers]));
}

/** Tokens start at the current time, so that those of a recreated store exceed the ones that hosts have seen. */
export function getRebalanceState(view: RecordView): RebalanceStateRecord {
  return rebalanceState.get(view, "") ?? { maxToken: view.now, rebalanceRequested: false };
}

export function requestRebalance(changeSet: ChangeSet, reportedToken = 0): void {
  const { maxToken, rebalanceRequested } = getRebalanceState(changeSet);
  if (rebalanceRequested && reportedToken <= maxToken) return;
  rebalanceState.put(changeSet, "", { maxToken: Math.max(maxToken, reportedToken), rebalanceRequested: true });
}
