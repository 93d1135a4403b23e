import { expect } from "chai";
import { createAdminClient, runCleanups, startScheduler, toIsoTime } from "./fixture.ts";

describe("the log routes", () => {
  afterEach(runCleanups);

  it("list logs and read them by page, also on a read-only dashboard", async () => {
    const { scheduler, advanceTo } = await startScheduler();
    const { callApi, captureApiError } = createAdminClient({ scheduler, readOnly: true });
    scheduler.addHandler("ok", (fire) => fire.log("<b>done</b>"));
    const id = await scheduler.enqueue("ok", {});
    await advanceTo(0);

    expect((await callApi("GET /api/logs", { job: "fail" })).items).to.deep.equal([]);
    const { items } = await callApi("GET /api/logs", { job: "ok", until: toIsoTime(0) });
    expect(items.map(({ fireId }) => fireId)).to.deep.equal([id]);
    const { chunks, next } = await callApi("GET /api/logs/read", { id, attempt: 1 });
    expect(chunks).to.deep.equal([
      { attempt: 1, at: toIsoTime(0), stream: "log", text: "<b>done</b>\n", omittedBytes: 0 },
    ]);
    expect(await callApi("GET /api/logs/read", { id, after: next })).to.deep.equal({
      chunks: [],
      next,
      isComplete: true,
    });
    expect(await captureApiError("GET /api/logs/read", { id, after: "1" })).to.deep.include({
      status: 400,
      path: ["after"],
    });
  });
});
