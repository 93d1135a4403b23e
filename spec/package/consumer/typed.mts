// Compiled by the package spec. Each expected error is a mistake that users should see at compile time.
import { compileCron, type Fire, fireTimes, ManualClock, Scheduler, StateAgent } from "citrine-scheduler";
import * as admin from "citrine-scheduler/admin";
import { loadConfig } from "citrine-scheduler/config";
import { AgentHost, AgentManager } from "citrine-scheduler/dispatch";
import * as jobs from "citrine-scheduler/jobs";
import { FileStore, RamStore } from "citrine-scheduler/stores";
import { PostgresStore } from "citrine-scheduler/stores/postgres";

const scheduler = await Scheduler.open({
  store: [new RamStore(), new FileStore("state"), new PostgresStore("postgres://127.0.0.1/app")][0] ?? new RamStore(),
  clock: new ManualClock("2030-01-01"),
  handlers: {
    remind: async (fire: Fire<{ order: number }>) => fire.data.order.toFixed(),
    ping: (fire) => fire.scheduledAt.getTime(),
    plain: () => {},
  },
});

await scheduler.addJob({ name: "remind", handler: "remind", overlap: "skip" });
await scheduler.schedule({ handler: "remind", at: new Date(), data: { order: 1 } });
await scheduler.schedule([
  { handler: "ping", every: "30s" },
  { handler: "plain", every: 5, data: { any: "thing" } },
]);
await scheduler.transaction((tx) => tx.schedule({ job: "remind", cron: "@daily" }));
scheduler.on("completed", ({ fire, outcome }) => [fire.id.length, outcome.length]);

// @ts-expect-error: no such handler
await scheduler.schedule({ handler: "remnid", every: "1h" });
// @ts-expect-error: no such handler
await scheduler.addJob({ name: "j", handler: "remnid" });
// @ts-expect-error: the order is a number
await scheduler.schedule({ handler: "remind", every: "1h", data: { order: "1" } });
// @ts-expect-error: the order is a number
await scheduler.addJob({ name: "j", handler: "remind", data: { order: "1" } });
// @ts-expect-error: the handler needs data
await scheduler.schedule({ handler: "remind", every: "1h" });
// @ts-expect-error: no such event
scheduler.on("fried", () => {});
// @ts-expect-error: the value is a number
new StateAgent(0).send((count) => `${count}`);

const untyped: Scheduler = scheduler;
await untyped.schedule({ handler: "anything", every: "1h", data: { at: 1 } });
export const manager = new AgentManager({ scheduler });
export const dashboard = admin.createAdmin({ scheduler, token: "0123456789abcdef0123456789abcdef" });
export const rest = [compileCron, fireTimes, AgentHost, loadConfig, jobs];
