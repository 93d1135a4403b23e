import { type RecordView, toId } from "../../extension.ts";
import type { DispatchStatus, HostInfo, LaunchInfo, PoolInfo } from "../info.ts";
import { isAlive, selectCurrentHosts, selectLiveHosts } from "./hosts.ts";
import {
  assignments,
  type HostRecord,
  hosts,
  type LaunchRecord,
  listLaunches,
  type PoolRecord,
  pools,
  toHostKey,
} from "./records.ts";

type Placement = LaunchInfo["hosts"][number] & { readonly lastSeenAt: number };

const compareNames = (a: { name: string }, b: { name: string }): number =>
  a.name < b.name ? -1 : a.name > b.name ? 1 : 0;

export function getDispatchStatus(view: RecordView): Omit<DispatchStatus, "broker"> {
  const allHosts = hosts.list(view);
  const currentHosts = selectCurrentHosts(allHosts);
  const assignmentsByHost = new Map(
    allHosts.filter(isAlive).map((host) => [host, assignments.list(view, toHostKey(host))]),
  );
  // Managers declare a host lost only while they receive reports, so a stored state alone may be stale.
  const hasUnknownState = (host: HostRecord): boolean => isAlive(host) && view.now - host.lastSeenAt > host.leaseMs;
  const placementsByLaunch = new Map<string, Placement[]>();
  for (const [host, hostAssignments] of assignmentsByHost) {
    for (const { launch, error, isAgentMissing, state: storedState } of hostAssignments) {
      const state = hasUnknownState(host) ? "unknown" : isAgentMissing ? "failed" : storedState;
      placementsByLaunch.getOrInsert(launch, []).push({ name: host.host, state, error, lastSeenAt: host.lastSeenAt });
    }
  }
  const allLaunches = listLaunches(view);
  const storedPools = pools.list(view);
  const serversByPool = new Map(storedPools.map((pool) => [pool.name, pool.servers]));
  const hostsByPool = new Map<string, Map<string, HostRecord[]>>();
  for (const { pool, application } of allLaunches) {
    hostsByPool
      .getOrInsert(pool, new Map())
      .getOrInsertComputed(application, () =>
        selectLiveHosts(currentHosts, application, serversByPool.get(pool) ?? []),
      );
  }
  const toPoolInfo = ({ name, servers, source }: PoolRecord): PoolInfo => {
    const liveServers = [...(hostsByPool.get(name) ?? [])].map(([application, poolHosts]) => ({
      application,
      servers: poolHosts.filter((host) => !hasUnknownState(host)).map(({ host }) => host),
    }));
    return { name, servers: [...servers], liveServers, source };
  };

  const toHostInfo = (record: HostRecord): HostInfo => {
    const { host: name, application, incarnation, load } = record;
    const state = hasUnknownState(record) ? "unknown" : record.state;
    const launches = assignmentsByHost.get(record)?.map(({ launch }) => launch) ?? [];
    const lastSeen = new Date(record.lastSeenAt);
    return {
      name,
      application,
      state,
      alive: isAlive(record) && state !== "unknown",
      incarnation,
      lastSeen,
      load,
      launches: launches.sort(),
    };
  };
  const toLaunchInfo = (record: LaunchRecord): LaunchInfo => {
    const { name, application, pool, mode, asap = false, source } = record;
    const poolHosts = hostsByPool.get(pool)?.get(application) ?? [];
    const liveHostCount = poolHosts.filter((host) => !hasUnknownState(host)).length;
    const unknownSince =
      liveHostCount === 0 && poolHosts.length > 0 ? Math.max(...poolHosts.map((host) => host.lastSeenAt)) : undefined;
    const job = view.get("jobs", toId(name));
    const agents = record.agents.map(({ agentId }) => agentId);
    const placements = (placementsByLaunch.get(name) ?? []).sort(compareNames);
    const hosts = placements.map(({ lastSeenAt: _, ...host }) => host);
    const info = { name, application, pool, mode, asap, paused: !job || job.paused === true, agents, source, hosts };
    return { ...info, summary: summarizeLaunch(info, placements, liveHostCount, unknownSince) };
  };
  return {
    pools: storedPools.map(toPoolInfo).sort(compareNames),
    hosts: [...currentHosts.values()].map(toHostInfo).sort(compareNames),
    launches: allLaunches.map(toLaunchInfo).sort(compareNames),
  };
}

function summarizeLaunch(
  { application, pool, mode, asap, paused }: Omit<LaunchInfo, "summary">,
  placements: readonly Placement[],
  liveHostCount: number,
  unknownSince: number | undefined,
): string {
  const states = placements.map(({ name, state, error, lastSeenAt }) =>
    state === "unknown"
      ? `in an unknown state on "${name}", which has not reported since ${new Date(lastSeenAt).toISOString()}`
      : `${state === "failed" ? "failing" : state} on "${name}"${error ? ` (last error: ${error})` : ""}`,
  );
  if (states.length > 0) return `It is ${paused ? "paused, but still " : ""}${states.join(", ")}.`;
  if (paused) return "It is paused.";
  if (unknownSince !== undefined)
    return `The state of the hosts of "${application}" in pool "${pool}" is unknown: none has reported since ${new Date(unknownSince).toISOString()}.`;
  if (liveHostCount === 0) return `No host of "${application}" in pool "${pool}" is live.`;
  if (asap) return "It is waiting for a running manager to assign it to a host.";
  return `It is sent to ${mode === "any" ? "one" : "each"} of the live hosts of pool "${pool}", which has ${liveHostCount}.`;
}
