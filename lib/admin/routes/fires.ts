import { z } from "zod";
import type { FireFilter } from "../../client/operations/fires.ts";
import { toId } from "../../model/keys.ts";
import { FIRE_STATES, type FireState } from "../../model/records.ts";
import { toFireInfo } from "../../model/to-info.ts";
import { getJob } from "../../transitions/lookups.ts";
import { requireFire, waitForOutcome } from "../fire-outcome.ts";
import { findTriggerFires } from "../monitoring/timeline.ts";
import { jobFilter, jobReference, key, limit, MAX_BATCH_SIZE, paging, toOptionalKey } from "./input-schemas.ts";
import * as results from "./result-schemas.ts";
import { defineRoute, listRequestedFire } from "./route.ts";

/** Below the idle timeout of common proxies, which is 60 s. */
const MAX_WAIT_MS = 55_000;
const DEFAULT_WAIT_MS = 25_000;

const fireReference = z.strictObject({ id: z.string() });

const filter = z.strictObject({
  ...jobFilter,
  state: z.enum(FIRE_STATES).optional().describe("Default: pending and running."),
});

/** Requires `ids` or a filter, so that an empty body cannot select every fire. */
function createSelectionSchema(states: readonly [FireState, ...FireState[]], defaultStates: string) {
  return z
    .strictObject({
      ids: z.array(z.string()).max(MAX_BATCH_SIZE).optional().describe("Excludes `job` and `state`."),
      job: jobReference.optional().describe("Default with `state`: all jobs."),
      state: z.enum(states).optional().describe(`Default with \`job\`: ${defaultStates}.`),
    })
    .refine(
      ({ ids, job, state }) => (ids === undefined) !== (job === undefined && state === undefined),
      "The body must have either ids, or a filter with job, state or both",
    )
    .transform(({ ids, job, state }): string[] | FireFilter => ids ?? { job, state });
}

export const fireRoutes = {
  "GET /api/fires": defineRoute({
    operationId: "listFires",
    summary: "List fires by job and state",
    input: filter.extend(paging),
    result: results.createPageSchema(results.fire),
    handle: ({ scheduler }, { job, jobGroup, ...page }) =>
      scheduler.listFires({ ...page, job: toOptionalKey(job, jobGroup) }),
  }),
  "GET /api/fires/count": defineRoute({
    operationId: "countFires",
    summary: "Count fires by job and state",
    input: filter,
    result: results.count,
    handle: async ({ scheduler }, { job, jobGroup, state }) => ({
      count: await scheduler.countFires({ job: toOptionalKey(job, jobGroup), state }),
    }),
  }),
  "GET /api/fires/get": defineRoute({
    operationId: "getFire",
    summary: "Get a fire, with its data, progress, result and errors",
    input: fireReference,
    result: results.fire,
    handle: ({ scheduler }, { id }) => requireFire(scheduler, id),
  }),
  "GET /api/fires/result": defineRoute({
    operationId: "waitForResult",
    summary: "Wait for a fire to finish. After the timeout, its state is pending or running",
    input: fireReference.extend({
      timeout: z.coerce.number().int().min(0).max(MAX_WAIT_MS).default(DEFAULT_WAIT_MS).describe("In milliseconds."),
    }),
    result: results.fireOutcome,
    listQuotedFires: listRequestedFire,
    handle: ({ scheduler }, { id, timeout }, getSignal) =>
      waitForOutcome(scheduler, id, { timeout, signal: getSignal() }),
  }),
  "GET /api/fires/explain": defineRoute({
    operationId: "explainFire",
    summary: "Describe a fire's state, and what it waits for",
    input: fireReference,
    result: results.fireExplanation,
    listQuotedFires: listRequestedFire,
    handle: ({ scheduler }, { id }) => scheduler.explain({ fire: id }),
  }),
  "POST /api/fires/retry": defineRoute({
    operationId: "retryFires",
    summary: "Run failed or cancelled fires again",
    input: createSelectionSchema(["failed", "cancelled"], "failed"),
    result: results.count,
    handle: async ({ scheduler }, selection) => ({ count: await scheduler.retryFires(selection) }),
  }),
  "POST /api/fires/cancel": defineRoute({
    operationId: "cancelFires",
    summary: "Cancel pending fires and abort running ones",
    input: createSelectionSchema(["pending", "running"], "pending and running"),
    result: results.count,
    handle: async ({ scheduler }, selection) => ({ count: await scheduler.cancelFires(selection) }),
  }),
  "POST /api/fires/delete": defineRoute({
    operationId: "deleteFires",
    summary: "Delete fires that are not running",
    input: createSelectionSchema(["pending", "succeeded", "failed", "cancelled"], "failed"),
    result: results.count,
    handle: async ({ scheduler }, selection) => ({ count: await scheduler.deleteFires(selection) }),
  }),
  "GET /api/triggers/fires": defineRoute({
    operationId: "listTriggerFires",
    summary: "List one trigger's running and pending fires",
    input: key.extend({ limit }),
    result: results.createListSchema(results.fire),
    handle: ({ scheduler }, { limit, ...trigger }) =>
      scheduler.runQuery((view) => ({
        items: findTriggerFires(view, toId(trigger))
          .slice(0, limit)
          .map((fire) => toFireInfo(fire, getJob(view, fire))),
      })),
  }),
  "POST /api/fires/interrupt": defineRoute({
    operationId: "interruptFire",
    summary: "Abort one running fire",
    input: fireReference,
    result: results.count,
    handle: async ({ scheduler }, { id }) => ({ count: await scheduler.interrupt({ fire: id }) }),
  }),
};
