import { z } from "zod";
import { DAY, HOUR } from "../../time/zone/civil.ts";
import { buildTimelineRow, selectTimelineTriggers } from "../monitoring/timeline.ts";
import { readFailureSummary } from "../monitoring/trigger-failures.ts";
import { jobFilter, limit, toOptionalKey } from "./input-schemas.ts";
import * as results from "./result-schemas.ts";
import { defineRoute } from "./route.ts";

const sequence = z.coerce.number().int().min(0).optional();
const outcomeList = z.array(results.outcome);
const spanMs = z.coerce
  .number()
  .int()
  .min(1000)
  .max(366 * DAY);

export const historyRoutes = {
  "GET /api/history": defineRoute({
    operationId: "listHistory",
    summary: "List attempts and skipped occurrences, newest first",
    input: z.strictObject({
      name: z.string().optional().describe("Filters by the name of a trigger."),
      group: z.string().optional().describe("The group of `name`."),
      ...jobFilter,
      fire: z.string().optional().describe("Filters by the id of a fire."),
      search: z
        .string()
        .optional()
        .describe("A case-insensitive substring of the trigger, job, error, message or fire id."),
      outcomes: z
        .preprocess((list: string | z.input<typeof outcomeList>) => String(list).split(","), outcomeList)
        .optional(),
      since: z.string().optional().describe("Inclusive lower bound of `at`, in ISO 8601."),
      until: z.string().optional().describe("Inclusive upper bound of `at`, in ISO 8601."),
      before: sequence.describe("Exclusive upper bound of `sequence`. Pass `next` here for older entries."),
      after: sequence.describe(
        "Selects the entries that directly follow this `sequence`. Poll with it to follow history.",
      ),
      limit,
    }),
    result: z.strictObject({ items: z.array(results.historyEntry), next: z.int().optional() }),
    async handle({ scheduler }, { name, group, job, jobGroup, search, ...query }) {
      // One extra entry shows whether a next page exists, but would shift the page that `after` selects.
      const readLimit = query.after === undefined ? query.limit + 1 : query.limit;
      const keys = { trigger: toOptionalKey(name, group), job: toOptionalKey(job, jobGroup) };
      // The dashboard shows a key as "group / name", and history has it as "group/name".
      const entries = await scheduler.history({
        ...query,
        ...keys,
        search: search?.replace(" / ", "/"),
        limit: readLimit,
      });
      const items = entries.slice(0, query.limit);
      return { items, next: entries.length > items.length ? items.at(-1)?.sequence : undefined };
    },
  }),
  "GET /api/timeline": defineRoute({
    operationId: "getTimeline",
    summary: "Get past runs and upcoming fires, of one trigger or of the most relevant ones",
    input: z.strictObject({
      name: z.string().optional(),
      group: z.string().optional(),
      back: spanMs.default(6 * HOUR).describe("Milliseconds before now."),
      ahead: spanMs.default(3 * HOUR).describe("Milliseconds after now."),
    }),
    result: results.timeline,
    async handle({ scheduler }, { name, group, back, ahead }) {
      const now = scheduler.clock.now();
      const range = { from: now - back, now, to: now + ahead };
      const requestedKey = toOptionalKey(name, group);
      const keys = requestedKey ? [requestedKey] : await selectTimelineTriggers(scheduler, range);
      const rows = await Promise.all(keys.map((key) => buildTimelineRow(scheduler, key, range)));
      return { from: new Date(range.from), now: new Date(now), to: new Date(range.to), rows };
    },
  }),
  "GET /api/trouble": defineRoute({
    operationId: "getTrouble",
    summary: "Summarize the failures and skipped occurrences of the last 24 hours, by trigger",
    input: z.strictObject({
      limit: z.coerce.number().int().min(1).max(100).default(10),
      order: z.enum(["latest", "rarest"]).default("latest"),
    }),
    result: z.strictObject({
      at: results.timestamp.describe("When it was counted."),
      failed: results.failureSummary,
      skipped: results.failureSummary,
    }),
    handle: ({ scheduler }, query) => readFailureSummary(scheduler, query),
  }),
};
