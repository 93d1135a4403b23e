import { createServer } from "node:http";
import { Scheduler } from "citrine-scheduler";

const DAY = 24 * 60 * 60 * 1000;

const getReminderKey = (order) => ({ group: "reminders", name: order });

/** A shop that reminds a customer of an order that is still unpaid after a day. */
export async function openShop({ store, sendMail, clock }) {
  const scheduler = await Scheduler.open({
    store,
    clock,
    handlers: {
      // A crash can repeat an attempt, so the mail service gets the fire's id as an idempotency key.
      remind: ({ id, data, signal }) => sendMail({ text: `Order ${data.order} awaits payment.`, key: id, signal }),
    },
  });
  await scheduler.addJob({ name: "remind", handler: "remind", timeout: "30s", retry: { attempts: 5, delay: "1m" } });
  await scheduler.start();

  const actions = {
    // A second request for the same order reschedules its reminder.
    PUT: (order) =>
      scheduler.schedule({ ...getReminderKey(order), job: "remind", at: scheduler.clock.now() + DAY, data: { order } }),
    DELETE: async (order) => ({ cancelled: await scheduler.unschedule(getReminderKey(order)) }),
    GET: async (order) => ({ status: (await scheduler.explain(getReminderKey(order))).text }),
  };
  const server = createServer(async (request, response) => {
    const order = /^\/orders\/(\w{1,40})\/reminder$/.exec(request.url)?.[1];
    const reply = (status, body) =>
      response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
    if (!order || !Object.hasOwn(actions, request.method)) return reply(404, { error: "Use /orders/ID/reminder." });
    await actions[request.method](order).then(
      (body) => reply(200, body),
      (error) => reply(error.code === "NOT_FOUND" ? 404 : 500, { error: error.message }),
    );
  });
  return {
    server,
    async close() {
      await new Promise((resolve) => server.close(resolve));
      await scheduler.close();
    },
  };
}
