import { expect } from "chai";
import { startHttpReceiver } from "../support/receivers.ts";
import { waitUntil } from "../support/wait-until.ts";
import {
  createAsapLaunch,
  createScheduledLaunch,
  type DispatchTestContext,
  SERVERS,
  useTestContext,
} from "./test-context.ts";

describe("Notifications for a launch", () => {
  let context: DispatchTestContext;
  let receiver;
  let isFailing = true;
  useTestContext((created) => {
    context = created;
  });
  beforeEach(async () => {
    isFailing = true;
    receiver = await startHttpReceiver();
  });
  afterEach(() => receiver[Symbol.asyncDispose]());

  const runAgent = () => {
    if (isFailing) throw new Error("disk full");
  };
  const startHost = () => context.startHost("cm1", { agents: { RunOnce: runAgent, RunUntilAborted: runAgent } });
  const startManager = (launches) => context.startManager(launches, SERVERS, { notify: [{ webhook: receiver.url }] });
  const expectEvents = async (expected: string[]) => {
    await waitUntil("the notifications", () => receiver.bodies.length >= expected.length);
    expect(receiver.getEvents()).to.eql(expected);
  };

  it("report an agent's error after the last attempt, and then the recovery", async () => {
    await startHost();
    const launch = createScheduledLaunch("any", { retry: { attempts: 2, delay: "10s" } });
    const { scheduler } = await startManager({ Nightly: launch });
    await context.advance(15_000);
    expect(receiver.requestCount).to.equal(0);
    await context.advance(10_000);
    await expectEvents(["Nightly failed"]);
    expect(receiver.bodies[0].error).to.contain("RunOnce").and.contain("cm1").and.contain("disk full");
    isFailing = false;
    await scheduler.fireJob("Nightly");
    await context.advance(1000);
    await expectEvents(["Nightly failed", "Nightly recovered"]);
  });

  it("report a miss if it expires before a host starts it", async () => {
    await startManager({ Nightly: createScheduledLaunch("any", { expiresAfter: "10s" }) });
    await context.advance(60_000);
    await expectEvents(["Nightly missed"]);
    expect(receiver.bodies[0].error).to.contain("expired");
  });

  it("report it as overdue while it waits for a host", async () => {
    await startManager({ Nightly: createScheduledLaunch("any", { expectSuccessWithin: "30s" }) });
    await context.advance(31_000);
    await expectEvents(["Nightly overdue"]);
  });

  it("ping the start when it is sent, and the end when its host reports", async () => {
    await context.startManager({ Nightly: createScheduledLaunch("any", { ping: `${receiver.url}/check` }) });
    await context.advance(15_000);
    await waitUntil("the start ping", () => receiver.paths.length > 0);
    expect(receiver.paths).to.eql(["/check/start"]);
    await startHost();
    await context.advance(1000);
    await waitUntil("the end ping", () => receiver.paths.length > 1);
    expect(receiver.paths).to.eql(["/check/start", "/check/fail"]);
  });

  it("do not include the failures of an ASAP launch", async () => {
    await startHost();
    const { scheduler } = await startManager({ Always: createAsapLaunch(), Nightly: createScheduledLaunch() });
    await context.advance(11_000);
    expect((await scheduler.history({ job: "Always" }))[0]).to.include({ outcome: "failed" });
    await expectEvents(["Nightly failed"]);
  });
});
