import { z } from "zod";
import { CitrineError } from "../../common/errors.ts";
import { formatKey, type Key, toId } from "../../model/keys.ts";
import { describeSchedule } from "../../time/schedule/describe.ts";
import type { AnyScheduler } from "../dependencies.ts";
import { countRecentFailures } from "../monitoring/trigger-failures.ts";
import { assertAcceptsData } from "./authorization.ts";
import { instant, jobFilter, key, paging, queryBoolean, requestId, toOptionalKey } from "./input-schemas.ts";
import * as results from "./result-schemas.ts";
import { defineRoute, discardResult, listLastFire } from "./route.ts";
import { resolveKeySearch } from "./search.ts";

const filter = z.strictObject({
  removed: queryBoolean.optional().describe("Selects finished and removed triggers instead of active ones."),
  group: z.string().optional(),
  search: z.string().optional().describe("A case-insensitive substring of the name or the group, or group/name."),
  ...jobFilter,
});

function toTriggerFilter<F extends z.output<typeof filter>>(scheduler: AnyScheduler, { job, jobGroup, ...rest }: F) {
  return resolveKeySearch({ ...rest, job: toOptionalKey(job, jobGroup) }, (literal) =>
    scheduler.countTriggers({ ...literal, removed: rest.removed }),
  );
}

function assertFound(found: boolean, kind: "active" | "removed", trigger: Key): Record<string, never> {
  if (found) return {};
  throw new CitrineError("NOT_FOUND", `There is no ${kind} trigger ${formatKey(toId(trigger))}.`);
}

export const triggerRoutes = {
  "GET /api/triggers": defineRoute({
    operationId: "listTriggers",
    summary: "List triggers",
    input: filter.extend({
      order: z
        .enum(["name", "next"])
        .optional()
        .describe("`next` returns one page of the triggers that are due soonest."),
      ...paging,
    }),
    result: results.createPageSchema(results.describedTrigger),
    async handle({ scheduler }, query) {
      const { items, next } = await scheduler.listTriggers(await toTriggerFilter(scheduler, query));
      const failureCounts = await countRecentFailures(scheduler, items);
      return {
        items: items.map((trigger, index) => ({
          ...trigger,
          recentFailures: failureCounts[index] as number,
          meaning: describeSchedule(trigger.schedule),
        })),
        next,
      };
    },
  }),
  "GET /api/triggers/count": defineRoute({
    operationId: "countTriggers",
    summary: "Count triggers",
    input: filter,
    result: results.count,
    handle: async ({ scheduler }, query) => ({
      count: await scheduler.countTriggers(await toTriggerFilter(scheduler, query)),
    }),
  }),
  "GET /api/triggers/explain": defineRoute({
    operationId: "explainTrigger",
    summary: "Get a trigger, its last run, and why it is or is not running",
    input: key,
    result: results.explanation,
    listQuotedFires: (dependencies, trigger) => listLastFire(dependencies, { trigger }),
    async handle({ scheduler }, trigger) {
      const explanation = await scheduler.explain(trigger);
      // If no trigger has the key, `explain` describes the job that has it.
      if (explanation.trigger) return explanation;
      throw new CitrineError(
        "NOT_FOUND",
        `There is no trigger ${formatKey(toId(trigger))}, only a job. Use /api/jobs/explain.`,
      );
    },
  }),
  "POST /api/triggers/pause": defineRoute({
    operationId: "pauseTrigger",
    summary: "Pause a trigger",
    input: key,
    result: results.empty,
    handle: ({ scheduler }, trigger) => discardResult(scheduler.pause(trigger)),
  }),
  "POST /api/triggers/resume": defineRoute({
    operationId: "resumeTrigger",
    summary: "Resume a trigger",
    input: key,
    result: results.resumed,
    handle: ({ scheduler }, trigger) => scheduler.resume(trigger),
  }),
  "GET /api/triggers/missed": defineRoute({
    operationId: "previewResume",
    summary: "Get what resuming a trigger would return, without resuming it",
    input: key,
    result: results.resumed,
    handle: ({ scheduler }, trigger) => scheduler.previewResume(trigger),
  }),
  "POST /api/triggers/fire": defineRoute({
    operationId: "fireTrigger",
    summary: "Run a trigger now, without changing its schedule",
    input: key.extend({ data: z.unknown().optional(), requestId }),
    result: results.fireId,
    async handle({ scheduler }, { data, requestId, ...trigger }) {
      if (data !== undefined) assertAcceptsData(await scheduler.getTrigger(trigger));
      return { fireId: await scheduler.fireNow(trigger, { data, key: requestId }) };
    },
  }),
  "POST /api/triggers/backfill": defineRoute({
    operationId: "backfillTrigger",
    summary: "Run a trigger's occurrences in a past time range",
    input: key.extend({ from: instant, to: instant }),
    result: results.count,
    handle: async ({ scheduler }, { from, to, ...trigger }) => ({
      count: await scheduler.backfill(trigger, { from, to }),
    }),
  }),
  "POST /api/triggers/interrupt": defineRoute({
    operationId: "interruptTrigger",
    summary: "Abort a trigger's running fires",
    input: key,
    result: results.count,
    handle: async ({ scheduler }, trigger) => ({ count: await scheduler.interrupt({ trigger }) }),
  }),
  "POST /api/triggers/remove": defineRoute({
    operationId: "removeTrigger",
    summary: "Unschedule a trigger",
    input: key,
    result: results.empty,
    handle: async ({ scheduler }, trigger) => assertFound(await scheduler.unschedule(trigger), "active", trigger),
  }),
  "POST /api/triggers/restore": defineRoute({
    operationId: "restoreTrigger",
    summary: "Restore a removed trigger",
    input: key,
    result: results.scheduled,
    handle: ({ scheduler }, trigger) => scheduler.restore(trigger),
  }),
  "POST /api/triggers/forget": defineRoute({
    operationId: "forgetTrigger",
    summary: "Delete a removed trigger and its history",
    input: key,
    result: results.empty,
    handle: async ({ scheduler }, trigger) => assertFound(await scheduler.forget(trigger), "removed", trigger),
  }),
};
