import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { ManualClock, Scheduler } from "citrine-scheduler";
import { FileStore } from "citrine-scheduler/stores";
import { createWebServer } from "./server.mjs";
import { startWorker } from "./worker.mjs";

const MAIL = { to: "a@example.com", text: "Welcome" };
const root = mkdtempDisposableSync(join(tmpdir(), "web-app-"));
after(() => root.remove());

/** Within one test, each call opens the same state directory. */
async function startApp(t, services, clock = new ManualClock("2030-01-01")) {
  const scheduler = await Scheduler.open({ store: new FileStore(join(root.path, t.name)), clock });
  await startWorker(scheduler, services);
  const server = createWebServer(scheduler);
  await once(server.listen(0, "127.0.0.1"), "listening");
  const close = () => Promise.all([new Promise((resolve) => server.close(resolve)), scheduler.close({ grace: 0 })]);
  t.after(close);
  async function sendRequest(method, path, body, headers) {
    const url = `http://127.0.0.1:${server.address().port}/tenants/${path}`;
    const response = await fetch(url, { method, headers, body: JSON.stringify(body) });
    return { status: response.status, ...(await response.json()) };
  }
  return { clock, sendRequest, close };
}

test("retries a mail with one idempotency key, and ignores a repeated request", async (t) => {
  const statuses = [503, 429, 200];
  const sendMail = t.mock.fn(async () => ({ status: statuses.shift() }));
  const { clock, sendRequest } = await startApp(t, { sendMail });
  const postMail = () => sendRequest("POST", "acme/mails", MAIL, { "idempotency-key": "welcome" });
  const { id } = await postMail();
  assert.equal((await postMail()).id, id);
  await clock.advance("1m");
  assert.deepEqual(
    sendMail.mock.calls.map((call) => call.arguments[0].key),
    [id, id, id],
  );
  assert.deepEqual(await sendRequest("GET", `acme/fires/${id}`), { status: 200, state: "succeeded", attempt: 3 });
  assert.equal((await sendRequest("POST", "acme/mails", { to: 7 })).status, 400);
});

test("runs two mails of each tenant at a time", async (t) => {
  const recipients = [];
  const delivery = Promise.withResolvers();
  const thirdStart = Promise.withResolvers();
  const sendMail = ({ to }) => {
    if (recipients.push(to) === 3) thirdStart.resolve();
    return delivery.promise;
  };
  const { clock, sendRequest } = await startApp(t, { sendMail });
  for (const to of ["acme", "acme", "acme", "acme", "zenith"])
    await sendRequest("POST", `${to}/mails`, { ...MAIL, to });
  await thirdStart.promise;
  assert.deepEqual(recipients, ["acme", "acme", "zenith"]);
  delivery.resolve({ status: 200 });
  await clock.advance("1s");
  assert.equal(recipients.length, 5);
});

test("indexes a document once after a burst of edits", async (t) => {
  const indexDocument = t.mock.fn();
  const { clock, sendRequest } = await startApp(t, { indexDocument });
  for (const text of ["a", "ab", "abc"]) {
    await sendRequest("PUT", "acme/documents/7", { text });
    await clock.advance("4s");
  }
  await clock.advance("1s");
  assert.deepEqual(
    indexDocument.mock.calls.map((call) => call.arguments[0].text),
    ["abc"],
  );
});

test("responds with the result of a report", async (t) => {
  const { sendRequest } = await startApp(t, { buildReport: async (tenant) => ({ title: `Report for ${tenant}` }) });
  assert.deepEqual(await sendRequest("POST", "acme/reports"), { status: 200, title: "Report for acme" });
});

test("replays a rejected mail after a restart, only for its tenant", async (t) => {
  const first = await startApp(t, { sendMail: async () => ({ status: 422 }) });
  const { id } = await first.sendRequest("POST", "acme/mails", MAIL);
  await first.clock.advance("1h");
  await first.close();

  const { clock, sendRequest } = await startApp(t, { sendMail: async () => ({ status: 200 }) }, first.clock);
  const failed = await sendRequest("GET", `acme/fires/${id}`);
  assert.partialDeepStrictEqual(failed, { state: "failed", attempt: 1 });
  assert.match(failed.error, /422/);
  assert.equal((await sendRequest("POST", `zenith/fires/${id}/retry`)).status, 404);
  assert.equal((await sendRequest("POST", `acme/fires/${id}/retry`)).count, 1);
  await clock.advance(0);
  assert.equal((await sendRequest("GET", `acme/fires/${id}`)).state, "succeeded");
});
