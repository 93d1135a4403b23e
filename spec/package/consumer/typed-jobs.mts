// Compiled by the package spec. Each expected error is a mistake that users should see at compile time.
import { defineJob, type Fire, Scheduler } from "citrine-scheduler";
import { workerHandler } from "citrine-scheduler/jobs";
import { RamStore } from "citrine-scheduler/stores";
import * as z from "zod";

const mail = defineJob({
  name: "mail",
  schema: z.object({ to: z.string(), copies: z.number().default(1) }),
  async run({ data, runStep }) {
    const length = await runStep("measure", async () => data.to.length);
    return { total: data.copies * length };
  },
});
const ping = defineJob({ name: "ping", run: ({ data }: Fire<{ host: string }>) => data.host });
const scheduler = await Scheduler.open({ store: new RamStore(), jobs: [mail, ping] });

const id = await scheduler.enqueue(mail, { to: "a@example.com" });
export const total: number = (await scheduler.waitForResult(id)).total;
await scheduler.enqueueMany([{ job: mail, data: { to: "a" } }]);
await scheduler.fireJob(ping, { data: { host: "a" } });
await scheduler.schedule({ job: mail, cron: "@daily", data: { to: "a" } });
export const recipient: string | undefined = (await scheduler.getFire(id))?.data.to;
export const recipients: string[] = (await scheduler.listFires({ job: mail })).items.map(({ data }) => data.to);

type Render = (fire: Fire<{ pageCount: number }>) => { size: number };
const render = defineJob({ name: "render", run: workerHandler<Render>({ module: "/render.js" }) });
export const size: number = (await scheduler.waitForResult(await scheduler.enqueue(render, { pageCount: 1 }))).size;
// @ts-expect-error: pageCount is a number
await scheduler.enqueue(render, { pageCount: "1" });
// @ts-expect-error: no such property
(await scheduler.listFires({ job: mail })).items.map(({ data }) => data.too);

// @ts-expect-error: no such property
await scheduler.enqueue(mail, { too: "a" });
// @ts-expect-error: the job needs data
await scheduler.enqueue(mail);
// @ts-expect-error: the host is a string
await scheduler.enqueue(ping, { host: 1 });
// @ts-expect-error: no such property
await scheduler.enqueueMany([{ job: mail, data: { too: "a" } }]);
// @ts-expect-error: no such property
await scheduler.fireJob(mail, { data: { too: 1 } });
// @ts-expect-error: to is a string
await scheduler.schedule({ job: mail, cron: "@daily", data: { to: 1 } });
// @ts-expect-error: to is a string
await scheduler.transaction((transaction) => transaction.enqueue(mail, { to: 1 }));
// @ts-expect-error: the total is a number
export const text: string = (await scheduler.waitForResult(id)).total;
// @ts-expect-error: the total is a number
export const stored: string | undefined = (await scheduler.getFire(id))?.result?.total;
