// Updates the fire of a scheduled launch from its execution, and ends it with the hosts' results.
import {
  type ChangeSet,
  completeDetachedFire,
  DETACHED_NODE,
  detachFire,
  type FireRecord,
  type RecordView,
} from "../../extension.ts";
import { truncateError } from "../report.ts";
import { type Claimant, type ExecutionRecord, type HostReference, matchesHost } from "./records.ts";

type FireResult = Parameters<typeof completeDetachedFire>[2];

const formatHosts = (hosts: readonly HostReference[]): string => hosts.map(({ host }) => `"${host}"`).join(", ");

/** Returns the fire that waits for `execution`, whether it is still being sent or is detached. */
export function getWaitingFire(view: RecordView, execution: ExecutionRecord): FireRecord | undefined {
  const fire = execution.state === "settled" ? undefined : view.get("fires", execution.origin.fire);
  return fire?.node === DETACHED_NODE && fire.attempt !== execution.attempt ? undefined : fire;
}

export function listMissingHosts({ expectedHosts, claimants }: ExecutionRecord): HostReference[] {
  return expectedHosts.filter((host) => !claimants.some(matchesHost(host)));
}

export function describeMissingReports(execution: ExecutionRecord): string {
  const missingHosts = listMissingHosts(execution);
  if (missingHosts.length > 0)
    return `No report from hosts that were live when the launch was sent: ${formatHosts(missingHosts)}.`;
  return `No host reported starting the launch${execution.mode === "any" ? " before it expired" : ""}. If its consumers send no reports, set expectReports to false.`;
}

function hasAllResults(execution: ExecutionRecord): boolean {
  const { mode, claimants } = execution;
  if (mode === "any") return claimants.some(({ state }) => state === "finished");
  return (
    claimants.length > 0 && claimants.every(({ state }) => state !== "running") && !listMissingHosts(execution).length
  );
}

/**
 * Updates the detached fire of `execution`, and ends its attempt if all results have arrived or, with `isFinal`, if no more
 * are expected. Returns the execution to store.
 */
export function updateLaunchFire(changeSet: ChangeSet, execution: ExecutionRecord, isFinal = false): ExecutionRecord {
  const fire = getWaitingFire(changeSet, execution);
  if (fire?.node !== DETACHED_NODE) return execution;
  const { executionId, claimants } = execution;
  const progress = JSON.stringify({ executionId, hosts: claimants.map(({ host, state }) => ({ host, state })) });
  if (!isFinal && !hasAllResults(execution)) {
    const waitingFor = describeWait(execution);
    if (waitingFor !== fire.waitingFor || progress !== fire.progress)
      detachFire(changeSet, fire, { progress, waitingFor });
    return execution;
  }
  completeDetachedFire(changeSet, fire, { ...toFireResult(execution), progress });
  return toSettledExecution(execution);
}

export function toSettledExecution(execution: ExecutionRecord): ExecutionRecord {
  const claimants = execution.claimants.map(({ result: _, ...claimant }) => claimant);
  return { ...execution, claimants, data: undefined, state: "settled" };
}

function describeWait(execution: ExecutionRecord): string {
  const running = execution.claimants.filter(({ state }) => state === "running");
  if (running.length > 0) return `the result from ${running.length > 1 ? "hosts" : "host"} ${formatHosts(running)}`;
  return `a host to start the launch, which was sent and expires at ${new Date(execution.expiresAt).toISOString()}`;
}

function toFireResult(execution: ExecutionRecord): FireResult {
  const { executionId, mode, claimants } = execution;
  const detail = JSON.stringify({ executionId });
  if (claimants.length === 0)
    return { outcome: "skipped", reason: "expired", message: describeMissingReports(execution), detail };
  const countedClaimants = mode === "any" ? claimants.filter(({ state }) => state === "finished") : claimants;
  if (countedClaimants.length === 0) {
    const message = `The launch was interrupted on ${formatHosts(claimants)}, and expired before another host ran it.`;
    return { outcome: "failed", error: createAgentError(message), detail };
  }
  const hosts = countedClaimants.map(toHostSummary);
  const errors = countedClaimants.flatMap(({ result }) => result?.error ?? []);
  const isIncomplete = listMissingHosts(execution).length > 0;
  if (isIncomplete) errors.push(describeMissingReports(execution));
  const failures = hosts.filter(({ outcome }) => outcome !== "succeeded");
  const isTimedOut = !isIncomplete && failures.every(({ outcome }) => outcome === "timed-out");
  const [first] = hosts;
  return {
    outcome: errors.length === 0 ? "succeeded" : isTimedOut ? "timed-out" : "failed",
    error: errors.length === 0 ? undefined : createAgentError(errors.join(" ")),
    startedAt: Math.min(...countedClaimants.map(({ result, updatedAt }) => result?.startedAt ?? updatedAt)),
    duration: Math.max(...hosts.map(({ duration = 0 }) => duration)),
    message: `Ran on ${hosts.length > 1 ? "hosts" : "host"} ${formatHosts(countedClaimants)}.`,
    detail: JSON.stringify({
      executionId,
      ...(hosts.length === 1 && { host: first?.host, agents: first?.agents }),
      hosts,
    }),
    resultJson: JSON.stringify({ executionId, hosts }),
  };
}

/** A claimant that format version 1 stored has no `result`: its history entry was already written. */
function toHostSummary({ host, result }: Claimant) {
  return { host, outcome: result?.outcome ?? "succeeded", duration: result?.duration, agents: result?.agents };
}

function createAgentError(message: string): FireResult["error"] {
  return { name: "CitrineError", code: "AGENT_FAILED", message: truncateError(message) };
}
