// Aggregates for the dashboard's views of a job, of failed fires and of a workflow.
import { z } from "zod";
import { toId } from "../../model/keys.ts";
import { FIRE_STATES } from "../../model/records.ts";
import { groupFailedFires } from "../monitoring/error-groups.ts";
import { computeJobActivity } from "../monitoring/job-activity.ts";
import { readWorkflow } from "../monitoring/workflow.ts";
import { jobFilter, key, toOptionalKey } from "./input-schemas.ts";
import * as results from "./result-schemas.ts";
import { defineRoute, listRequestedFire } from "./route.ts";

const graphFire = z.strictObject({
  id: z.string(),
  trigger: results.fullKey.optional().describe("Absent if the fire is no longer retained."),
  state: z.enum(FIRE_STATES).optional(),
  dependsOn: z.array(z.string()).describe("The ids of other fires in the graph."),
});

const activityInterval = z.strictObject({
  from: results.timestamp,
  maxPending: z.int(),
  maxAge: z.number().describe("Of the oldest due fire, in milliseconds."),
  succeeded: z.int(),
  failed: z.int(),
  meanDuration: z.number(),
});

export const queueRoutes = {
  "GET /api/jobs/activity": defineRoute({
    operationId: "getJobActivity",
    summary: "Get a job's queue, and its depth, attempts and durations by minute or by hour",
    input: key.extend({ range: z.enum(["1h", "24h", "7d"]).default("1h") }),
    result: z.strictObject({
      queue: results.queue,
      exactSince: results.timestamp.optional().describe("Set if attempts before this time may be missing."),
      items: z.array(activityInterval),
    }),
    handle: ({ scheduler }, { range, ...job }) => computeJobActivity(scheduler, toId(job), range),
  }),
  "GET /api/fires/errors": defineRoute({
    operationId: "groupFailedFires",
    summary: "Group about 5,000 failed fires by job and error, largest group first",
    input: z.strictObject(jobFilter),
    result: z.strictObject({
      more: z.boolean().describe("Whether there are failed fires that no group contains."),
      items: z.array(z.strictObject({ ids: z.array(z.string()).describe("Newest first."), latest: results.fire })),
    }),
    handle({ scheduler }, { job, jobGroup }) {
      const jobKey = toOptionalKey(job, jobGroup);
      return groupFailedFires(scheduler, jobKey && toId(jobKey, "job"));
    },
  }),
  "GET /api/fires/workflow": defineRoute({
    operationId: "getFireWorkflow",
    summary: "Get a fire's steps, and up to 60 fires of its dependency graph",
    input: z.strictObject({ id: z.string() }),
    result: z.strictObject({
      steps: z.array(
        z.strictObject({ name: z.string(), result: z.unknown().optional(), wakeAt: results.timestamp.optional() }),
      ),
      fires: z.array(graphFire),
      more: z.boolean().describe("Whether any list is truncated."),
    }),
    listQuotedFires: listRequestedFire,
    handle: ({ scheduler }, { id }) => scheduler.runQuery((view) => readWorkflow(view, id)),
  }),
};
