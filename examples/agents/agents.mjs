import { setTimeout } from "node:timers/promises";

export default {
  async SalesReport({ host, parameters, signal }) {
    await setTimeout(200, undefined, { signal });
    console.error(`${host} reported the sales of ${parameters.days} day(s)`);
  },

  async PurgeCarts({ host }) {
    console.error(`${host} purged abandoned carts`);
  },

  // Called once for each message in the queue shop.orders.
  async TakeOrder({ host, message }) {
    console.error(`${host} took order ${message.body}`);
  },

  // An ASAP agent runs until its signal aborts.
  async Poll({ host, parameters, signal }) {
    for (;;) {
      console.error(`${host} polled ${parameters.feed}`);
      await setTimeout(10_000, undefined, { signal });
    }
  },
};
