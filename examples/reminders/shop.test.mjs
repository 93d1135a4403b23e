import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { ManualClock } from "citrine-scheduler";
import { RamStore } from "citrine-scheduler/stores";
import { openShop } from "./shop.mjs";

async function startShop(t, { store = new RamStore(), clock = new ManualClock("2030-01-01"), failures = 0 } = {}) {
  const mails = [];
  const sendMail = async (mail) => {
    if (mails.push(mail) <= failures) throw new Error("The mail service is down");
  };
  const shop = await openShop({ store, clock, sendMail });
  t.after(() => shop.close());
  await once(shop.server.listen(0, "127.0.0.1"), "listening");
  const getUrl = (order) => `http://127.0.0.1:${shop.server.address().port}/orders/${order}/reminder`;
  const sendRequest = async (method, order) => (await fetch(getUrl(order), { method })).json();
  return { shop, store, clock, mails, sendRequest };
}

test("reminds of an unpaid order after a day, and not of a paid one", async (t) => {
  const { clock, mails, sendRequest } = await startShop(t);
  await sendRequest("PUT", "A1");
  await sendRequest("PUT", "B2");
  await clock.advance("23h");
  assert.deepEqual(await sendRequest("DELETE", "B2"), { cancelled: true });
  assert.equal(mails.length, 0);
  await clock.advance("1h");
  assert.deepEqual(
    mails.map((mail) => mail.text),
    ["Order A1 awaits payment."],
  );
});

test("retries with the same key, and reports the error", async (t) => {
  const { clock, mails, sendRequest } = await startShop(t, { failures: 2 });
  await sendRequest("PUT", "A1");
  await clock.advance("24h");
  assert.match((await sendRequest("GET", "A1")).status, /The mail service is down/);
  await clock.advance("1h");
  assert.equal(mails.length, 3);
  assert.equal(new Set(mails.map((mail) => mail.key)).size, 1);
});

test("sends a reminder that became due while the shop was down", async (t) => {
  const { shop, store, clock, sendRequest } = await startShop(t);
  await sendRequest("PUT", "A1");
  await shop.close();
  await clock.advance("3d");
  const { mails } = await startShop(t, { store, clock });
  await clock.advance(0);
  assert.equal(mails.length, 1);
});
