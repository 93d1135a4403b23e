import { z } from "zod";
import type { TriggerInput } from "../../model/input/inputs.ts";
import { assertSchedulable } from "./authorization.ts";
import { jobReference, MAX_BATCH_SIZE } from "./input-schemas.ts";
import * as results from "./result-schemas.ts";
import { defineRoute } from "./route.ts";
import { scheduleInputShape } from "./schedule-schemas.ts";

/** Omits `handler` and the run policy, which a request must not set. */
const triggerInput = z
  .strictObject({
    name: z.string().describe("Default: a generated name."),
    group: z.string(),
    description: z.string(),
    calendar: z.string(),
    priority: z.int(),
    data: z.unknown(),
    ...scheduleInputShape,
  })
  .partial()
  .extend({ job: jobReference.describe("A job that already exists.") });

const replace = z.boolean().optional().describe("`false` rejects a name that an active trigger has.");

// `assertSchedulable` and `schedule` share a transaction, so no declaration can be committed between them.
export const scheduleRoutes = {
  "POST /api/triggers": defineRoute({
    operationId: "scheduleTrigger",
    summary: "Schedule an existing job. Idempotent for a named trigger",
    input: triggerInput.extend({ replace }),
    result: results.scheduled,
    handle: ({ scheduler }, { replace, ...trigger }) =>
      scheduler.transaction(async (tx) => {
        await tx.runQuery((view) => assertSchedulable(view, [trigger]));
        return tx.schedule(trigger as TriggerInput, { replace });
      }),
  }),
  "POST /api/triggers/batch": defineRoute({
    operationId: "scheduleTriggers",
    summary: "Schedule several triggers atomically",
    input: z.strictObject({ triggers: z.array(triggerInput).max(MAX_BATCH_SIZE), replace }),
    result: z.strictObject({ items: z.array(results.scheduled) }),
    handle: ({ scheduler }, { triggers, replace }) =>
      scheduler.transaction(async (tx) => {
        await tx.runQuery((view) => assertSchedulable(view, triggers));
        return { items: await tx.schedule(triggers as TriggerInput[], { replace }) };
      }),
  }),
};
