import { toBlockId } from "../../lib/model/block-reason.ts";
import { START_TIME } from "../support/test-context.ts";

export const buildTrigger = (id, overrides = {}) => ({
  ...{
    id,
    handler: "h",
    priority: 5,
    startTime: START_TIME,
    timesFired: 0,
    nextFireTime: START_TIME,
    dueAt: START_TIME,
  },
  definition: { handler: "h", schedule: { every: 1000, timeZone: "UTC" } },
  ...overrides,
});

export const buildFire = (id, overrides = {}) => ({
  id,
  handler: "h",
  priority: 5,
  trigger: "t",
  scheduledAt: START_TIME,
  attempt: 1,
  ...overrides,
});

export const buildFinishedFire = (id, overrides = {}) =>
  buildFire(id, { state: "succeeded", finishedAt: START_TIME, purgeAt: START_TIME + 9, ...overrides });

export const buildHistoryEntry = (trigger, outcome = "succeeded", overrides = {}) => ({
  sequence: 0,
  at: START_TIME,
  trigger,
  outcome,
  scheduledAt: START_TIME,
  ...overrides,
});

export const buildUnblockRequest = (reason, dueAt = START_TIME) => ({ id: toBlockId(reason), reason, dueAt });

const SPECIAL_TEXT = `<a b="c">&amp; ' ]]> Жук 🐞 %_\\`;
const json = JSON.stringify({ [SPECIAL_TEXT]: ["\u0000\r\n\t", "\ud800", 1e21, null] });
const policy = {
  overlap: "skip",
  timeout: 5,
  retry: { attempts: 2, delay: 1, factor: 1.5, maxDelay: 9, jitter: 0.25 },
  recover: false,
};
const job = {
  ...{ id: "g/j", source: "s", paused: true, saved: json, hasJoins: true },
  definition: {
    ...{
      handler: "h",
      options: json,
      data: json,
      description: SPECIAL_TEXT,
      durable: false,
      onSuccess: ["a"],
      after: ["d"],
      onFailure: ["b", "g/c"],
      expectSuccessWithin: 60_000,
      ping: "https://ping.example.com/a?b=1&c=2",
    },
    policy: {
      ...policy,
      concurrency: { max: 2, by: "tenant", name: "c" },
      rateLimit: { max: 3, by: "k", name: "r", per: 1000 },
    },
  },
};
const upstreamResult = { id: "failed", state: "succeeded", result: json, traceParent: "00-a-b-01" };
const fireFields = {
  workflow: { dependencyCount: 2, unresolvedCount: 1, onDependencyFailure: "run", hasDependants: true, hasSteps: true },
  trace: { producer: "00-a-b-01", lastAttempt: "00-a-c-01" },
  job: "g/j",
  retentionKey: "/job/g/j",
  policy,
  data: json,
  previousFireTime: 1,
  cause: "enqueue",
  startedAt: START_TIME,
  errors: json,
  progress: json,
};
const incident = {
  since: 1,
  count: 3,
  notifiedCount: 1,
  remindAt: 2,
  quietAt: 3,
  cause: { error: SPECIAL_TEXT, output: "\u0000\u001b[31m\r\n" },
};

/** For each table, a record that has every optional field. */
export const FULL_RECORDS = {
  jobs: job,
  removedJobs: { ...job, id: "g/dropped", purgeAt: START_TIME + 2 },
  calendars: { id: "c", source: "s", calendar: { type: "weekly", exclude: ["SAT"] } },
  triggers: buildTrigger(SPECIAL_TEXT.replace("%", "%25"), {
    definition: {
      handler: "h",
      policy,
      schedule: { cron: "0 0 2 * * ?", timeZone: "UTC", jitter: 5 },
      calendar: "c",
      data: json,
      description: `${SPECIAL_TEXT}\n`,
    },
    ...{ source: "config", generation: 2, repeat: 3, previousFireTime: START_TIME - 1, paused: true, saved: json },
    blockedBy: { kind: "rate-limit", key: SPECIAL_TEXT },
    ...{ delayReason: "paused", skippedRange: { from: 1, to: 2 }, firedEarlyRange: { from: 3, to: 4 } },
  }),
  removed: buildTrigger("old", {
    dueAt: undefined,
    reason: "dropped",
    removedAt: START_TIME,
    purgeAt: START_TIME + 1,
    droppedFrom: "active",
  }),
  finishedTriggers: { id: "g/done", digest: "abc", purgeAt: START_TIME + 3 },
  fires: buildFire("f", {
    ...fireFields,
    ...{ recoveries: 1, crashCount: 2, delay: 0, node: "n", concurrencyKey: SPECIAL_TEXT },
    ...{ abort: "replaced", cancelled: true, hasWaiters: true, delaysTrigger: true, waitingFor: SPECIAL_TEXT },
  }),
  failedFires: buildFinishedFire("failed", { ...fireFields, state: "failed", jobDefinition: json }),
  completedFires: buildFinishedFire("completed", { ...fireFields, result: json, message: SPECIAL_TEXT }),
  cancelledDependants: buildFinishedFire("dependant", { ...fireFields, state: "cancelled" }),
  dependencies: { id: "f#0", dependant: "f", upstream: "failed" },
  upstreamResults: upstreamResult,
  joins: { id: "join", job: "g/j", upstream: "a", success: upstreamResult },
  steps: { id: "f#step", fire: "f", name: SPECIAL_TEXT, result: json, wakeAt: START_TIME + 1 },
  fireKeys: { id: "key", fire: "f", purgeAt: START_TIME + 4, deadline: START_TIME + 5 },
  receipts: { id: "client/1", response: '[{"result":1}]', purgeAt: START_TIME + 4 },
  rateLimits: {
    id: SPECIAL_TEXT,
    starts: [
      [START_TIME - 1, 2],
      [START_TIME, 1],
    ],
    purgeAt: START_TIME + 6,
  },
  outbox: {
    id: "channel/m",
    handler: "channel",
    dueAt: START_TIME + 7,
    priority: 0,
    payload: json,
    attempt: 1,
    expiresAt: START_TIME + 8,
    isHead: true,
  },
  monitors: {
    ...{ id: "job/g/j", dueAt: START_TIME + 9, expectedSince: 1, expectedBy: 2, lastSuccessAt: 1, recoverAt: 3 },
    ...{
      recoveryExpiries: [4, 5],
      isFlapping: true,
      sequence: 2,
      failed: incident,
      missed: incident,
      overdue: incident,
    },
  },
  pauses: { id: 'jobs {"contains":"x"}', of: "jobs", groups: { contains: "x" } },
  unblockRequests: buildUnblockRequest({ kind: "job-paused", key: "g/j" }),
  sources: { id: "config", revision: 3 },
  runCounts: { id: "/job/g/j", succeeded: 1, failed: 2, interrupted: 4, skipped: 3, totalDuration: 5 },
  failureCounts: {
    id: "1 skipped g/t",
    historyClass: "skipped",
    retentionKey: "g/t",
    count: 2,
    more: true,
    lastAt: START_TIME,
    purgeAt: START_TIME + 1,
  },
  nodes: {
    id: "n",
    host: "h",
    pid: 1,
    handlers: ["a", "b c"],
    startedAt: START_TIME,
    leaseUntil: START_TIME + 1,
    alertPolicy: { reminderIntervalMs: 1, routes: [] },
  },
  extensionRecords: { id: "record", kind: "k", value: json },
};

export const FULL_HISTORY_ENTRY = buildHistoryEntry("t", "skipped", {
  ...{
    job: "j",
    handler: "h",
    retentionKey: "/job/j",
    fire: "f",
    attempt: 2,
    startedAt: START_TIME,
    duration: 3,
    node: "n",
  },
  ...{
    error: `${SPECIAL_TEXT}\n\u0007`,
    reason: "overlap",
    until: START_TIME + 1,
    count: 2,
    more: true,
    message: SPECIAL_TEXT,
    detail: json,
  },
});
