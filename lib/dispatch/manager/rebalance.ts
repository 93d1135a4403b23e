// Compares the desired placement of ASAP launches with their assignments, and issues start and stop commands.
import { type ChangeSet, toId } from "../../extension.ts";
import { type StartCommand, type StopCommand, TO_MANY, toCommandMessage } from "../protocol.ts";
import { enqueueHostCommand } from "./host-commands.ts";
import { isAlive, selectCurrentHosts, selectLiveHosts } from "./hosts.ts";
import { computeQuotas } from "./quotas.ts";
import {
  type AssignmentRecord,
  assignments,
  computeCommandId,
  getRebalanceState,
  getServersByPool,
  type HostRecord,
  hosts,
  type LaunchRecord,
  launches,
  putAssignment,
  rebalanceState,
  toHostKey,
} from "./records.ts";

/** An expired command is issued again when a heartbeat shows that it is still needed. */
const COMMAND_TTL_MS = 60_000;

interface CommandCounts {
  starts: number;
  stops: number;
}

interface Placement {
  readonly host: HostRecord;
  readonly assignment: AssignmentRecord;
}

/** Idempotent, so any manager may run it at any time. */
export function rebalanceLaunches(changeSet: ChangeSet): CommandCounts {
  const allHosts = hosts.list(changeSet);
  const rebalancer = new Rebalancer(changeSet, allHosts.filter(isAlive));
  const currentHosts = selectCurrentHosts(allHosts);
  const serversByPool = getServersByPool(changeSet);
  for (const group of groupActiveLaunches(changeSet)) {
    const { application, pool } = group[0] as LaunchRecord;
    const liveHosts = selectLiveHosts(currentHosts, application, serversByPool.get(pool) ?? []);
    for (const launch of group) if (launch.mode === "many") rebalancer.assignToAll(launch, liveHosts);
    const exclusiveLaunches = group.filter((launch) => launch.mode === "any");
    if (exclusiveLaunches.length > 0) rebalancer.distributeLaunches(exclusiveLaunches, liveHosts);
  }
  return rebalancer.finish();
}

/** Groups the unpaused ASAP launches by application and pool, in an order that does not depend on the store. */
function groupActiveLaunches(changeSet: ChangeSet): Iterable<LaunchRecord[]> {
  const activeLaunches = launches.list(changeSet, "asap").filter(({ name }) => {
    const job = changeSet.get("jobs", toId(name));
    return job && !job.paused;
  });
  activeLaunches.sort((a, b) => (a.name < b.name ? -1 : 1));
  return Map.groupBy(activeLaunches, ({ application, pool }) => `${application}|${pool}`).values();
}

/** The state of one rebalance. `finish` stops every placement that was not retained. */
class Rebalancer {
  readonly #changeSet: ChangeSet;
  readonly #token: number;
  readonly #placementsByLaunch: Map<string, Placement[]>;
  readonly #assignmentCounts = new Map<HostRecord, number>();
  readonly #retained = new Set<Placement>();
  readonly #counts: CommandCounts = { starts: 0, stops: 0 };

  constructor(changeSet: ChangeSet, aliveHosts: readonly HostRecord[]) {
    this.#changeSet = changeSet;
    this.#token = getRebalanceState(changeSet).maxToken + 1;
    const placements = aliveHosts.flatMap((host) => {
      const hostAssignments = assignments.list(changeSet, toHostKey(host));
      this.#assignmentCounts.set(host, hostAssignments.length);
      return hostAssignments.map((assignment) => ({ host, assignment }));
    });
    this.#placementsByLaunch = Map.groupBy(placements, ({ assignment }) => assignment.launch);
  }

  assignToAll(launch: LaunchRecord, liveHosts: readonly HostRecord[]): void {
    const placements = new Map(
      this.#placementsByLaunch.get(launch.name)?.map((placement) => [placement.host, placement]),
    );
    for (const host of liveHosts) {
      const placement = placements.get(host);
      if (!placement) this.#startLaunch(launch, host);
      else if (placement.assignment.state !== "stopping") this.#retainAndUpdate(launch, placement);
    }
  }

  distributeLaunches(group: readonly LaunchRecord[], liveHosts: readonly HostRecord[]): void {
    const assignedByHost = new Map(liveHosts.map((host) => [host, [] as [LaunchRecord, Placement][]]));
    const unassigned: LaunchRecord[] = [];
    for (const launch of group) {
      const placements = this.#placementsByLaunch.get(launch.name);
      const active = placements?.find(
        ({ host, assignment }) => assignedByHost.has(host) && assignment.state !== "stopping",
      );
      if (active) assignedByHost.get(active.host)?.push([launch, active]);
      // A launch with any placement may still be running, so it cannot start elsewhere yet.
      else if (!placements) unassigned.push(launch);
    }
    const hostLoads = [...assignedByHost].map(([host, assigned]) => {
      return { host, assigned, assignedCount: assigned.length, totalCount: this.#assignmentCounts.get(host) ?? 0 };
    });
    let nextIndex = 0;
    for (const [{ host, assigned }, quota] of computeQuotas(group.length, hostLoads)) {
      for (const [launch, placement] of assigned.slice(0, quota)) {
        if (this.#placementsByLaunch.get(launch.name)?.length === 1) this.#retainAndUpdate(launch, placement);
        else this.#retained.add(placement);
      }
      for (let count = assigned.length; count < quota && nextIndex < unassigned.length; count++) {
        this.#startLaunch(unassigned[nextIndex++] as LaunchRecord, host);
      }
    }
  }

  finish(): CommandCounts {
    for (const placements of this.#placementsByLaunch.values()) {
      for (const placement of placements) if (!this.#retained.has(placement)) this.#stopLaunch(placement);
    }
    const { maxToken, rebalanceRequested } = getRebalanceState(this.#changeSet);
    const hasCommands = this.#counts.starts + this.#counts.stops > 0;
    if (rebalanceRequested || hasCommands) {
      rebalanceState.put(this.#changeSet, "", {
        maxToken: hasCommands ? this.#token : maxToken,
        rebalanceRequested: false,
      });
    }
    return this.#counts;
  }

  #retainAndUpdate(launch: LaunchRecord, placement: Placement): void {
    this.#retained.add(placement);
    const { host, assignment } = placement;
    if (assignment.revision !== launch.revision || assignment.unacknowledged)
      this.#startLaunch(launch, host, assignment);
  }

  #startLaunch({ name, mode, agents, revision }: LaunchRecord, host: HostRecord, stored?: AssignmentRecord): void {
    this.#counts.starts++;
    if (!stored) this.#assignmentCounts.set(host, (this.#assignmentCounts.get(host) ?? 0) + 1);
    const retried = stored?.state === "starting" && stored.revision === revision ? stored : undefined;
    const fields = { type: "start-asap-agent", mode, sequence: host.sequence, agents } as const;
    this.#issueCommand(host, { launch: name, state: "starting", revision }, fields, retried);
  }

  #stopLaunch({ host, assignment }: Placement): void {
    const retried = assignment.state === "stopping" ? assignment : undefined;
    if (retried && !retried.unacknowledged) return;
    this.#counts.stops++;
    this.#issueCommand(host, { launch: assignment.launch, state: "stopping" }, { type: "stop-asap-agent" }, retried);
  }

  /** A retried command keeps its token, so that the acknowledgement of any copy is valid. */
  #issueCommand(
    host: HostRecord,
    assignment: Pick<AssignmentRecord, "launch" | "state" | "revision">,
    fields: Pick<StartCommand, "type" | "mode" | "sequence" | "agents"> | Pick<StopCommand, "type">,
    retried: AssignmentRecord | undefined,
  ): void {
    const { now } = this.#changeSet;
    const { launch } = assignment;
    const token = retried?.token ?? this.#token;
    const sendCount = (retried?.command?.sendCount ?? 0) + 1;
    const executionId = computeCommandId(host, launch, token);
    const { incarnation, application } = host;
    const command = { runMode: "asap", agentGroupName: launch, executionId, incarnation, token, ...fields } as const;
    const message = toCommandMessage(command, TO_MANY, { application, hosts: [host.host] }, now + COMMAND_TTL_MS);
    const id = enqueueHostCommand(this.#changeSet, message, executionId, sendCount);
    putAssignment(this.#changeSet, host, { ...assignment, token, command: { id, createdAt: now, sendCount } });
  }
}
