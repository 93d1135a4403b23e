import { z } from "zod";
import { LOG_STREAMS } from "../../run-logs/format.ts";
import { jobFilter, limit, toOptionalKey } from "./input-schemas.ts";
import * as results from "./result-schemas.ts";
import { defineRoute, listRequestedFire } from "./route.ts";

export const logRoutes = {
  "GET /api/logs": defineRoute({
    operationId: "listLogs",
    summary: "List the retained run logs, latest start first",
    input: z.strictObject({
      name: z.string().optional().describe("Filters by the name of a trigger."),
      group: z.string().optional().describe("The group of `name`."),
      ...jobFilter,
      fire: z.string().optional().describe("Filters by the id of a fire."),
      until: z.string().optional().describe("Inclusive upper bound of `startedAt`, in ISO 8601."),
      limit,
    }),
    result: results.createListSchema(
      z.strictObject({
        fireId: z.string(),
        attempt: z.int(),
        trigger: results.fullKey,
        job: results.fullKey.optional(),
        scheduledAt: results.timestamp,
        startedAt: results.timestamp,
      }),
    ),
    handle: async ({ scheduler }, { name, group, job, jobGroup, ...query }) => ({
      items: await scheduler.listLogs({
        ...query,
        trigger: toOptionalKey(name, group),
        job: toOptionalKey(job, jobGroup),
      }),
    }),
  }),
  "GET /api/logs/read": defineRoute({
    operationId: "readLog",
    summary: "Read a page of a fire's output. Poll with `after` until `isComplete` to follow it",
    input: z.strictObject({
      id: z.string().describe("The id of a fire."),
      attempt: z.coerce.number().int().min(1).optional().describe("Default: all attempts, in order."),
      after: z.string().optional().describe("The `next` of the previous page."),
    }),
    result: z.strictObject({
      chunks: z.array(
        z.strictObject({
          attempt: z.int(),
          at: results.timestamp,
          stream: z.enum(LOG_STREAMS),
          text: z.string(),
          omittedBytes: z.int().describe("How much output directly before this chunk was not retained."),
        }),
      ),
      next: z.string(),
      isComplete: z.boolean(),
    }),
    listQuotedFires: listRequestedFire,
    handle: ({ scheduler }, { id, ...options }) => scheduler.readLog(id, options),
  }),
};
