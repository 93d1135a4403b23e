import { toId } from "../../../lib/model/keys.ts";
import type { ChangeSet } from "../../../lib/store/change-set.ts";
import { createHistoryEntry, createTrigger, START_TIME } from "./support.ts";

/** Writes one record of each type with every field set, using `name`, `text` and `data` wherever they are valid. */
export function putEveryField(changeSet: ChangeSet, name: string, text: string, data: string) {
  const id = toId({ group: name, name });
  const retry = { attempts: 3, delay: 1000, factor: 1.5, maxDelay: 60_000, jitter: 0.2 };
  const limits = { concurrency: { max: 2, by: text, name }, rateLimit: { max: 3, per: 1000, by: text, name } };
  const policy = { overlap: "skip", timeout: 90_000, retry, recover: false, ...limits } as const;
  const schedule = {
    every: 1500,
    repeat: 4,
    timeZone: "Europe/Athens",
    startAt: -1,
    endAt: 8.64e15,
    misfire: "ignore",
    jitter: 0,
    catchUp: 2,
  } as const;
  const fullTrigger = createTrigger(id, {
    handler: name,
    definition: { job: id, schedule, calendar: name, data, description: text, unnamed: true },
    dueAt: START_TIME + 0.5,
    priority: -1,
    blockedBy: { kind: "trigger-paused", key: id },
    repeat: 0,
    source: name,
    generation: 2,
    previousFireTime: START_TIME - 1,
    timesFired: 3,
    paused: true,
    saved: data,
    delayReason: "paused",
    skippedRange: { from: 0, to: 1 },
    firedEarlyRange: { from: 2, to: 3 },
  });
  const successors = { onSuccess: [id], onFailure: [id, "other"], after: [id] };
  const workflow = {
    dependencyCount: 2,
    unresolvedCount: 1,
    onDependencyFailure: "run",
    hasDependants: true,
    hasSteps: true,
  } as const;
  const trace = { producer: text, lastAttempt: text };
  const definition = {
    handler: name,
    options: data,
    data,
    description: text,
    durable: false,
    policy,
    ...successors,
  } as const;
  changeSet.put("jobs", { id, definition, source: name, paused: true, hasJoins: true, saved: data });
  changeSet.put("calendars", {
    id: name,
    source: name,
    calendar: { type: "holiday", exclude: ["2030-05-01"], description: text },
  });
  changeSet.put("triggers", fullTrigger);
  const cron = { cron: "0 0 2 * * ?", timeZone: "UTC", startIn: 3_600_000 };
  changeSet.put(
    "triggers",
    createTrigger("own policy", { definition: { handler: "work", schedule: cron, policy }, dueAt: undefined }),
  );
  const once = { at: START_TIME, timeZone: "UTC" };
  changeSet.put("triggers", createTrigger("no job yet", { handler: "", definition: { job: "later", schedule: once } }));
  changeSet.put("removed", {
    ...fullTrigger,
    id: "gone",
    reason: "dropped",
    removedAt: START_TIME,
    droppedFrom: "active",
    purgeAt: START_TIME + 1,
  });
  const times = { scheduledAt: START_TIME, previousFireTime: 1, startedAt: 2, dueAt: 3 };
  const sharedFields = { trigger: id, job: id, retentionKey: `/job/${id}`, attempt: 2, node: name };
  const statusFields = {
    cause: "manual",
    recoveries: 1,
    abort: "timeout",
    cancelled: true,
    hasWaiters: true,
    delaysTrigger: true,
    crashCount: 1,
  } as const;
  changeSet.put("fires", {
    id: `${id}@1`,
    handler: name,
    priority: 5,
    blockedBy: { kind: "crash-isolation", key: "" },
    delay: 5000,
    concurrencyKey: text,
    errors: data,
    progress: data,
    policy,
    data,
    waitingFor: text,
    workflow,
    trace,
    ...times,
    ...sharedFields,
    ...statusFields,
  });
  changeSet.put("pauses", { id: name, of: "jobs", groups: { startsWith: name } });
  changeSet.put("removedJobs", { id, definition, source: name, paused: true, saved: data, purgeAt: 4 });
  changeSet.put("finishedTriggers", { id, digest: text, purgeAt: 5 });
  const finishedFire = {
    handler: name,
    priority: 1,
    trigger: id,
    job: id,
    retentionKey: name,
    policy,
    data,
    scheduledAt: 1,
    previousFireTime: 0,
    cause: "enqueue",
    attempt: 3,
    startedAt: 2,
    errors: data,
    progress: data,
    finishedAt: 3,
    purgeAt: 4,
    result: data,
    message: text,
    jobDefinition: data,
    workflow,
    trace,
  } as const;
  changeSet.put("failedFires", { ...finishedFire, id: `${id}@2`, state: "failed" });
  changeSet.put("completedFires", { ...finishedFire, id: `${id}@3`, state: "cancelled" });
  changeSet.put("cancelledDependants", { ...finishedFire, id: `${id}@4`, state: "cancelled" });
  const upstreamResult = { id, state: "succeeded", result: data, traceParent: text } as const;
  changeSet.put("dependencies", { id: `${id}/0`, dependant: id, upstream: name });
  changeSet.put("upstreamResults", upstreamResult);
  changeSet.put("joins", { id: name, job: id, upstream: name, success: upstreamResult });
  changeSet.put("steps", { id: name, fire: id, name: text, result: data, wakeAt: 12 });
  changeSet.put("fireKeys", { id: name, fire: id, purgeAt: 6, deadline: 7 });
  changeSet.put("rateLimits", { id: text, starts: [[1, 2]], purgeAt: 8 });
  changeSet.put("outbox", {
    id,
    handler: name,
    dueAt: 9,
    priority: 0,
    payload: data,
    attempt: 1,
    expiresAt: 10,
    isHead: true,
  });
  const incident = { since: 1, count: 2, notifiedCount: 1, remindAt: 3, quietAt: 4, cause: { error: text } };
  changeSet.put("monitors", {
    ...{ id: `job/${id}`, dueAt: 1, expectedSince: 2, expectedBy: 3, lastSuccessAt: 2, recoverAt: 4, sequence: 5 },
    ...{ recoveryExpiries: [6], isFlapping: true, failed: incident, missed: incident, overdue: incident },
  });
  changeSet.put("unblockRequests", { id: `job-paused:${id}`, reason: { kind: "job-paused", key: id }, dueAt: 0 });
  changeSet.put("sources", { id: name, revision: 40 });
  changeSet.put("receipts", { id: `${name}/1`, response: data, purgeAt: 11 });
  changeSet.put("runCounts", {
    id: `/handler/${name}`,
    succeeded: 7,
    failed: 8,
    interrupted: 6,
    skipped: 9,
    totalDuration: 5,
  });
  changeSet.put("failureCounts", {
    id: name,
    historyClass: "skipped",
    retentionKey: name,
    count: 2,
    more: true,
    lastAt: 1,
    purgeAt: 8,
  });
  changeSet.put("nodes", { id: name, host: name, pid: 1, handlers: [name], startedAt: 1, leaseUntil: 2 });
  changeSet.put("extensionRecords", { id: text, kind: name, value: data });
  const span = { reason: "misfire", until: START_TIME, count: 2, more: true } as const;
  changeSet.appendHistory(
    createHistoryEntry(id, {
      ...sharedFields,
      ...span,
      handler: name,
      fire: name,
      startedAt: 1,
      duration: 1.25,
      error: text,
      message: text,
      detail: data,
    }),
  );
}
