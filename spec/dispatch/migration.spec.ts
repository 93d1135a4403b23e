import { expect } from "chai";
import { TO_MANAGERS, TO_MANY } from "../../lib/dispatch/protocol.ts";
import { upgradeDispatchRecord } from "../../stores/migration/dispatch-version-1.ts";
import fixture from "./fixtures/version-1-records.json" with { type: "json" };
import {
  APPLICATION,
  createAsapLaunch,
  createScheduledLaunch,
  type DispatchTestContext,
  START_TIME,
  useTestContext,
} from "./test-context.ts";

const upgradeValue = (record) => JSON.parse(upgradeDispatchRecord(record).value);
const findRecord = (type) => fixture.records.find(({ id }) => id.startsWith(type));

// In `fixture.records`, cm1 runs "Nightly" and has not received either of two start commands for "Always".
describe("Manager records of format version 1", () => {
  let context: DispatchTestContext;
  useTestContext((created) => {
    context = created;
  });

  async function startUpgradedManager() {
    await context.clock.advanceTo(fixture.now);
    const launches = { Always: createAsapLaunch(), Nightly: createScheduledLaunch("any", { triggers: [] }) };
    const started = await context.startManager(launches);
    await started.scheduler.runTransition((changeSet) => {
      for (const record of fixture.records) changeSet.put("extensionRecords", upgradeDispatchRecord(record));
    });
    return started;
  }

  async function sendReport(type, sequence, fields) {
    const body = JSON.stringify({ host: "cm1", incarnation: START_TIME, sequence, ...fields });
    const properties = { version: "1.0", application: APPLICATION };
    await (await context.connectClient()).send({ destination: TO_MANAGERS, type, properties, body });
    await context.advance(0);
  }

  it("keep their hosts and assignments, and an unacknowledged command is resent with its token", async () => {
    const commands = await context.collectMessages(TO_MANY);
    const { manager } = await startUpgradedManager();
    const { hosts, launches } = await manager.status();
    expect(hosts[0]).to.deep.include({ name: "cm1", state: "on", lastSeen: new Date(START_TIME + 9000) });
    expect(launches[0]?.hosts).to.eql([{ name: "cm1", state: "starting", error: undefined }]);
    await sendReport("host-heartbeat", 6, { running: [] });
    expect(commands.map(({ body }) => body.token)).to.eql([START_TIME + 1]);
    expect(commands[0]?.body.agents).to.eql([{ agentId: "Stay", parameters: { order: "a", lease: "b" } }]);
  });

  it("keep a running execution, which is recorded as interrupted when its host's lease expires", async () => {
    const { scheduler } = await startUpgradedManager();
    await context.advance(60_000);
    const [entry, ...rest] = await scheduler.history({ job: "Nightly" });
    expect(entry).to.deep.include({ outcome: "interrupted", startedAt: new Date(START_TIME + 10_000) });
    expect(entry?.detail?.host).to.equal("cm1");
    expect(rest).to.eql([]);
  });

  it("have their fields renamed", () => {
    const { lastResult, copyDropped, subject, missedBy, resends } = fixture.samplesByField;
    expect(upgradeValue(findRecord("balance"))).to.eql({ maxToken: START_TIME + 2, rebalanceRequested: false });
    expect(upgradeValue(findRecord("assignment")).command).to.eql({
      id: "citrine.orders/start Always on cm1 5e657d3a57cf.2",
      createdAt: START_TIME + 6000,
      sendCount: 2,
    });
    expect(upgradeValue({ ...lastResult, value: '{"unheeded":true}' })).to.eql({ unacknowledged: true });
    expect(upgradeValue(lastResult)).to.include({ lastResultSequence: 7 });
    expect(upgradeValue(copyDropped)).to.deep.include({ duplicateDropped: true, expectedHosts: [] });
    expect(upgradeValue(subject).origin).to.include({ retentionKey: "/job/Nightly" });
    expect(upgradeValue(missedBy)).to.deep.include({ suspectedBy: ["node-1"], leaseMs: 15_000 });
    expect(upgradeValue(resends)).to.include({ duplicated: true, resendCount: 1 });
  });

  it("are unchanged by a second upgrade, as are the records of other extensions by the first", () => {
    const upgraded = [...fixture.records, ...Object.values(fixture.samplesByField)].map(upgradeDispatchRecord);
    expect(upgraded.map(upgradeDispatchRecord)).to.eql(upgraded);
    const unrelated = { id: "invoice|1", kind: "invoice", value: '{"order":1}' };
    expect(upgradeDispatchRecord(unrelated)).to.eql(unrelated);
  });
});
