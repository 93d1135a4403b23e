import { z } from "zod";
import { CitrineError } from "../../common/errors.ts";
import type { JobInfo } from "../../model/info.ts";
import { formatKey, toId } from "../../model/keys.ts";
import type { AnyScheduler } from "../dependencies.ts";
import { describeOtherPauses } from "../monitoring/job-pauses.ts";
import { getJobStatsCache, getQueue } from "../monitoring/job-stats-cache.ts";
import { assertAcceptsData } from "./authorization.ts";
import { key, noInput, paging, queryBoolean, requestId } from "./input-schemas.ts";
import * as results from "./result-schemas.ts";
import { defineRoute, discardResult, listLastFire } from "./route.ts";
import { resolveKeySearch } from "./search.ts";

const groupSelector = z.strictObject({
  group: z.string().optional().describe("Default: all groups."),
  of: z.enum(["triggers", "jobs"]).default("triggers"),
});

/** Omits the options, because a command line, a header or a URL in them may contain a secret. */
async function toJobResults(scheduler: AnyScheduler, jobs: readonly JobInfo[]) {
  const keys = jobs.map(({ group, name }) => ({ group, name }));
  const pauses = await scheduler.runQuery((view) => describeOtherPauses(view, keys));
  return jobs.map(({ options: _, ...job }, index) => ({ ...job, otherPause: pauses[index] }));
}

export const jobRoutes = {
  "GET /api/jobs": defineRoute({
    operationId: "listJobs",
    summary: "List jobs, without their options",
    input: z.strictObject({
      group: z.string().optional(),
      search: z.string().optional(),
      withQueues: queryBoolean.optional().describe("Adds each job's `queue`."),
      ...paging,
    }),
    result: results.createPageSchema(results.job.extend({ queue: results.queue.optional() })),
    async handle({ scheduler }, { withQueues, ...query }) {
      const { items, next } = await scheduler.listJobs(
        await resolveKeySearch(query, (literal) => scheduler.countJobs(literal)),
      );
      const [jobs, snapshot] = await Promise.all([
        toJobResults(scheduler, items),
        withQueues ? getJobStatsCache(scheduler).read() : undefined,
      ]);
      return { items: jobs.map((job) => ({ ...job, queue: snapshot && getQueue(snapshot, toId(job)) })), next };
    },
  }),
  "GET /api/jobs/get": defineRoute({
    operationId: "getJob",
    summary: "Get a job, without its options",
    input: key,
    result: results.job,
    async handle({ scheduler }, query) {
      const job = await scheduler.getJob(query);
      const [result] = job ? await toJobResults(scheduler, [job]) : [];
      if (result) return result;
      throw new CitrineError("NOT_FOUND", `There is no job ${formatKey(toId(query))}.`);
    },
  }),
  "GET /api/jobs/stats": defineRoute({
    operationId: "getJobStats",
    summary: "Get the run counts and queue depths of each job that has any",
    input: noInput,
    result: results.createListSchema(results.jobStats),
    handle: async ({ scheduler }) => ({ items: await scheduler.jobStats() }),
  }),
  "GET /api/jobs/explain": defineRoute({
    operationId: "explainJob",
    summary: "Describe a job's last run, and what its fires wait for",
    input: key,
    result: results.fireExplanation,
    listQuotedFires: (dependencies, job) => listLastFire(dependencies, { job }),
    handle: ({ scheduler }, job) => scheduler.explain({ job }),
  }),
  "POST /api/jobs/pause": defineRoute({
    operationId: "pauseJob",
    summary: "Pause all of a job's triggers",
    input: key,
    result: results.empty,
    handle: ({ scheduler }, job) => discardResult(scheduler.pauseJob(job)),
  }),
  "POST /api/jobs/resume": defineRoute({
    operationId: "resumeJob",
    summary: "Resume a job",
    input: key,
    result: results.empty,
    handle: ({ scheduler }, job) => discardResult(scheduler.resumeJob(job)),
  }),
  "POST /api/jobs/fire": defineRoute({
    operationId: "fireJob",
    summary: "Run a job now",
    input: key.extend({ data: z.unknown().optional(), requestId }),
    result: results.fireId,
    async handle({ scheduler }, { data, requestId, ...job }) {
      if (data !== undefined) assertAcceptsData(await scheduler.getJob(job));
      return { fireId: await scheduler.fireJob(job, { data, key: requestId }) };
    },
  }),
  "GET /api/groups": defineRoute({
    operationId: "listGroups",
    summary: "List the groups of triggers and of jobs, and which groups are paused",
    input: noInput,
    result: results.groups,
    handle: async ({ scheduler }) => ({
      triggers: await scheduler.triggerGroups(),
      jobs: await scheduler.jobGroups(),
      paused: await scheduler.pausedGroups(),
    }),
  }),
  "POST /api/groups/pause": defineRoute({
    operationId: "pauseGroup",
    summary: "Pause one group, or all groups",
    input: groupSelector,
    result: results.empty,
    handle({ scheduler }, { group, of }) {
      if (of === "jobs") return discardResult(scheduler.pauseJobGroup(group ?? {}));
      return discardResult(group === undefined ? scheduler.pauseAll() : scheduler.pauseGroup(group));
    },
  }),
  "POST /api/groups/resume": defineRoute({
    operationId: "resumeGroup",
    summary: "Resume one group, or all groups",
    input: groupSelector,
    result: results.empty,
    handle({ scheduler }, { group, of }) {
      if (of === "jobs") return discardResult(scheduler.resumeJobGroup(group ?? {}));
      return discardResult(group === undefined ? scheduler.resumeAll() : scheduler.resumeGroup(group));
    },
  }),
};
