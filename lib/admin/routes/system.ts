import { z } from "zod";
import { VERSION } from "../../common/version.ts";
import { withTimeout } from "../../time/clock/timeout.ts";
import { lostNodes } from "../../transitions/monitoring/event-log.ts";
import { getOverallHealth, READ_TIMEOUT_MS } from "../monitoring/health.ts";
import { noInput, paging } from "./input-schemas.ts";
import * as results from "./result-schemas.ts";
import { defineRoute } from "./route.ts";

export const systemRoutes = {
  "GET /api/status": defineRoute({
    operationId: "getStatus",
    summary: "Get the scheduler's health and counts",
    input: noInput,
    result: results.status,
    async handle(dependencies) {
      const { scheduler, manager, readOnly = false } = dependencies;
      const stats = await withTimeout(scheduler.stats(), READ_TIMEOUT_MS, () => undefined).catch(() => undefined);
      return {
        version: VERSION,
        now: new Date(scheduler.clock.now()),
        node: scheduler.node,
        timeZone: scheduler.timeZone,
        readOnly,
        dispatch: manager !== undefined,
        health: getOverallHealth(dependencies),
        stats,
      };
    },
  }),
  "GET /api/nodes": defineRoute({
    operationId: "listNodes",
    summary: "List the nodes of a cluster, and the last 20 that ended without closing",
    input: noInput,
    result: results
      .createListSchema(results.node)
      .extend({ lost: z.array(results.lostNode).describe("Newest first.") }),
    async handle({ scheduler }) {
      const [items, losses] = await Promise.all([
        scheduler.nodes(),
        scheduler.runQuery((view) => lostNodes.list(view)),
      ]);
      // A node that was only stalled registers again.
      const lost = losses
        .filter(({ id }) => !items.some((node) => node.id === id))
        .map(({ at, startedAt, ...node }) => ({ ...node, startedAt: new Date(startedAt), lostAt: new Date(at) }));
      return { items, lost };
    },
  }),
  "GET /api/calendars": defineRoute({
    operationId: "listCalendars",
    summary: "List calendars",
    input: noInput,
    result: results.createListSchema(results.calendar),
    handle: async ({ scheduler }) => ({ items: await scheduler.listCalendars() }),
  }),
  "GET /api/dispatch": defineRoute({
    operationId: "getDispatch",
    summary: "List pools, hosts and a page of launches, without agents' parameters",
    input: z.strictObject({
      search: z.string().default("").describe("A case-insensitive substring of a launch's name."),
      ...paging,
    }),
    result: results.dispatch,
    async handle({ manager }, { search, after = "", limit }) {
      const { pools = [], hosts = [], launches = [] } = (await manager?.status()) ?? {};
      const matches = launches
        .filter(({ name }) => name > after && name.toLowerCase().includes(search.toLowerCase()))
        .sort((a, b) => (a.name < b.name ? -1 : 1));
      const items = matches.slice(0, limit);
      return { pools, hosts, launches: { items, next: matches.length > limit ? items.at(-1)?.name : undefined } };
    },
  }),
};
