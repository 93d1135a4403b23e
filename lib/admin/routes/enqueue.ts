import { z } from "zod";
import { assertFiresAcceptData } from "./authorization.ts";
import { instant, jobReference, MAX_BATCH_SIZE, stringOrNumber } from "./input-schemas.ts";
import * as results from "./result-schemas.ts";
import { defineRoute } from "./route.ts";

const duration = stringOrNumber.describe('A duration such as "5m", or milliseconds.');

const fireInput = z.strictObject({
  job: jobReference.describe("A job that already exists."),
  data: z.unknown().optional(),
  delay: duration.optional(),
  at: instant.optional(),
  priority: z.int().optional().describe("The higher priority starts first. Default: 5."),
  key: z.string().optional().describe("Within 24 hours, the same job and key return the id of the first fire."),
  dependsOn: z.array(z.string()).optional().describe("The ids of fires that must succeed before this one starts."),
  onDependencyFailure: z.enum(["cancel", "run"]).optional(),
  debounce: z
    .strictObject({ key: z.string(), wait: duration, maxWait: duration.optional() })
    .optional()
    .describe("Requests with the same job and key merge into one fire with the latest data."),
});

export const enqueueRoutes = {
  "POST /api/fires": defineRoute({
    operationId: "enqueue",
    summary: "Enqueue a fire of an existing job",
    input: fireInput,
    result: results.fireId,
    async handle({ scheduler }, { job, data, ...options }) {
      await assertFiresAcceptData(scheduler, [{ job, data }]);
      return { fireId: await scheduler.enqueue(job, data, options) };
    },
  }),
  "POST /api/fires/batch": defineRoute({
    operationId: "enqueueMany",
    summary: "Enqueue several fires atomically",
    input: z.strictObject({ fires: z.array(fireInput).max(MAX_BATCH_SIZE) }),
    result: z.strictObject({ fireIds: z.array(z.string()).describe("In the order of `fires`.") }),
    async handle({ scheduler }, { fires }) {
      await assertFiresAcceptData(scheduler, fires, (index) => ["fires", index]);
      return { fireIds: await scheduler.enqueueMany(fires) };
    },
  }),
};
