// The transitions before and after a scheduled launch is sent.
import { isDeepStrictEqual } from "node:util";
import type { Message } from "../../brokers/broker.ts";
import { type ChangeSet, completeDetachedFire, detachFire, type FireRecord, type RecordView } from "../../extension.ts";
import { describeAsapConflict } from "../launch.ts";
import { computeExecutionId, markAsResent } from "../protocol.ts";
import { saveExecution, toLaunchMessage } from "./executions.ts";
import { selectCurrentHosts, selectLiveHosts } from "./hosts.ts";
import { toSettledExecution, updateLaunchFire } from "./outcome.ts";
import { type ExecutionRecord, executions, getServersByPool, hosts, type LaunchRecord, launches } from "./records.ts";

const DEFAULT_EXPIRY_MS = 3_600_000;

export interface LaunchRequest {
  readonly fireId: string;
  readonly attempt: number;
  /** The node that runs this attempt. */
  readonly node: string;
  readonly launchName: string;
  readonly data: unknown;
  /** Whether the broker is connected, so that the message may reach it. */
  readonly willSend: boolean;
}

/** `message` is undefined if a host has already reported receiving it. */
export type PreparedLaunch = { readonly message: Message | undefined } | { readonly error: string };

/** Returns undefined if another node has recovered the attempt. */
function getOwnFire(view: RecordView, { fireId, node, attempt }: LaunchRequest): FireRecord | undefined {
  const fire = view.get("fires", fireId);
  return fire?.node === node && fire.attempt === attempt ? fire : undefined;
}

/** An attempt that follows a crash or a postponement continues the execution of the one before it. */
function findOpenExecution(view: RecordView, { id, progress }: FireRecord): ExecutionRecord | undefined {
  const execution = executions.get(view, JSON.parse(progress ?? "{}").executionId ?? computeExecutionId(id));
  return execution?.state === "settled" ? undefined : execution;
}

function computeMaxRunMs({ agents }: LaunchRecord): number | undefined {
  const seconds = agents.map(({ maxExecutionTime = 0 }) => maxExecutionTime);
  return seconds.includes(0) ? undefined : Math.max(...seconds) * 1000;
}

/** Runs before the send, so that the execution record exists before any report about it arrives. */
export function prepareLaunches(changeSet: ChangeSet, requests: readonly LaunchRequest[]): PreparedLaunch[] {
  const currentHosts = selectCurrentHosts(hosts.list(changeSet));
  const serversByPool = getServersByPool(changeSet);
  return requests.map((request) => {
    const { fireId, attempt, launchName, willSend } = request;
    const launch = launches.get(changeSet, launchName);
    const fire = getOwnFire(changeSet, request);
    if (!fire) return { error: `Another node has recovered fire "${fireId}".` };
    const stored = findOpenExecution(changeSet, fire);
    if (stored?.claimants.length) {
      // The broker never confirmed the message, so it may have no copy to redeliver if that host fails.
      const duplicateDropped = stored.mode === "any" || undefined;
      saveExecution(changeSet, { ...stored, duplicateDropped }, changeSet.now);
      return { message: undefined };
    }
    if (!launch) return { error: `Launch "${launchName}" does not exist.` };
    if (launch.asap) return { error: describeAsapConflict(launchName) };
    // A retry needs a new id, because hosts drop an id that they have run.
    const executionId = stored?.executionId ?? computeExecutionId(attempt === 1 ? fireId : `${fireId}#${attempt}`);
    if (!stored && attempt > 1) changeSet.put("fires", { ...fire, progress: JSON.stringify({ executionId }) });
    const servers = serversByPool.get(launch.pool) ?? [];
    const liveHosts = launch.mode === "many" ? selectLiveHosts(currentHosts, launch.application, servers) : [];
    // Counts from the first send, not from `scheduledAt`, or a misfired launch could expire before it is sent.
    const expiresAt = stored?.expiresAt ?? changeSet.now + (launch.expiresAfter ?? DEFAULT_EXPIRY_MS);
    const execution: ExecutionRecord = {
      claimants: [],
      ...stored,
      executionId,
      state: "open",
      launch: launchName,
      application: launch.application,
      mode: launch.mode,
      origin: { fire: fireId, trigger: fire.trigger, job: fire.job, retentionKey: fire.retentionKey },
      scheduledAt: fire.scheduledAt,
      data: isDeepStrictEqual(request.data, {}) ? undefined : request.data,
      expiresAt,
      maxRunMs: computeMaxRunMs(launch),
      sent: stored?.sent || (willSend && changeSet.now < expiresAt),
      duplicated: stored?.duplicated || (stored?.sent && willSend) || undefined,
      expectedHosts: liveHosts.map(({ host, incarnation }) => ({ host, incarnation })),
      reviewAt: 0,
    };
    if (!stored || willSend) saveExecution(changeSet, execution, launch.mode === "many" ? changeSet.now : expiresAt);
    const message = toLaunchMessage(launch, execution, servers);
    return { message: stored?.sent ? markAsResent(message) : message };
  });
}

/** Runs once the broker has each message. Reports may have arrived already. */
export function detachLaunches(changeSet: ChangeSet, requests: readonly LaunchRequest[]): undefined[] {
  return requests.map((request) => {
    const fire = getOwnFire(changeSet, request);
    const stored = fire && findOpenExecution(changeSet, fire);
    // The node applies an abort request to its attempt.
    if (!fire || !stored || fire.abort) return undefined;
    const { executionId } = stored;
    let execution: ExecutionRecord = { ...stored, state: "open", attempt: fire.attempt };
    if (launches.get(changeSet, stored.launch)?.expectReports === false && stored.claimants.length === 0) {
      const message = "Delivered to the broker; the result is unknown.";
      const detail = JSON.stringify({ executionId });
      const resultJson = JSON.stringify({ executionId, hosts: [] });
      completeDetachedFire(changeSet, fire, { outcome: "succeeded", message, detail, resultJson });
      execution = toSettledExecution(execution);
    } else {
      detachFire(changeSet, fire, {});
      execution = updateLaunchFire(changeSet, execution);
    }
    executions.put(changeSet, executionId, execution, `${execution.reviewAt}`);
    return undefined;
  });
}
