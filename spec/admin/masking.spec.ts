import { expect } from "chai";
import { createAdminClient, MINUTE, runCleanups, startScheduler } from "./fixture.ts";

const DATA = {
  user: "ann",
  auth: { privateKey: "key-one" },
  credentials: [{ pin: 918_273 }],
  url: "db://ann:key-two@host",
};

describe("the header Citrine-Mask-Secrets", () => {
  afterEach(runCleanups);

  it("masks a fire's secrets in every response that contains or quotes them, and only with the header", async () => {
    const { scheduler, advanceTo } = await startScheduler(undefined, {
      async leak(fire) {
        await fire.runStep("sign in", () => ({ token: "key-three" }));
        fire.log(JSON.stringify(fire.data));
        fire.note({ command: "curl --token=key-four" });
        throw new Error(`Rejected ${fire.data.auth.privateKey}`);
      },
    });
    await scheduler.addJob({ name: "leak", handler: "leak", data: DATA });
    await scheduler.schedule({ name: "token=x", job: "leak", every: "1h", data: DATA });
    await advanceTo(MINUTE);
    const [{ fireId: id }] = await scheduler.history();
    const { sendToRoute, callApi } = createAdminClient({ scheduler });
    const readMasked = async (path, input) =>
      (await sendToRoute(`GET /api/${path}`, input, { "citrine-mask-secrets": "true" })).text();
    for (const [path, input] of Object.entries({
      fires: { state: "failed" },
      "fires/get": { id },
      "fires/result": { id },
      "fires/explain": { id },
      "fires/errors": {},
      "fires/workflow": { id },
      "logs/read": { id },
      history: {},
      trouble: {},
      jobs: {},
      "jobs/get": { name: "leak" },
      "jobs/explain": { name: "leak" },
      triggers: {},
      "triggers/explain": { name: "token=x" },
    })) {
      expect(await readMasked(path, input), path)
        .to.contain("***")
        .and.not.match(/key-\w|918273/);
    }
    expect(JSON.parse(await readMasked("fires/get", { id }))).to.deep.include({
      id,
      data: { user: "ann", auth: { privateKey: "***" }, credentials: [{ pin: "***" }], url: "db://ann:***@host" },
    });
    expect((await callApi("GET /api/fires/get", { id })).data).to.deep.equal(DATA);
  });
});
