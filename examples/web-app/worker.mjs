// The worker: it stores the jobs and runs their handlers. It imports nothing from the web server.
import { NonRetryableError, RetryAfterError } from "citrine-scheduler";
import { jobs } from "./jobs.mjs";

/** `services` has `sendMail`, `indexDocument` and `buildReport`. */
export async function startWorker(scheduler, services) {
  scheduler.addHandler("sendMail", async ({ id, data, signal }) => {
    // A crash can repeat an attempt, so the mail service gets the fire's id as an idempotency key.
    const { status, retryAfter = "30s" } = await services.sendMail({ to: data.to, text: data.text, key: id, signal });
    if (status === 429) throw new RetryAfterError(retryAfter);
    if (status >= 500) throw new Error(`The mail service returned status ${status}.`);
    if (status >= 400) throw new NonRetryableError(`The mail service rejected ${data.to} with status ${status}.`);
  });
  scheduler.addHandler("indexDocument", ({ data }) => services.indexDocument(data));
  scheduler.addHandler("buildReport", ({ data, signal }) => services.buildReport(data.tenant, signal));
  await scheduler.apply({ jobs }, { source: "web-app" });
  await scheduler.start();
}
