import { expect } from "chai";
import { CitrineError } from "../../lib/common/errors.ts";
import { parseDispatch, toLaunchDefinitions } from "../../lib/dispatch/launch.ts";
import { computeExecutionId } from "../../lib/dispatch/protocol.ts";

const validLaunch = {
  application: "shop",
  pool: "night",
  triggers: [{ cron: "0 0 3 * * ?" }],
  agents: [{ agentId: "A" }],
};
const parseNightly = (launch: object, pools: object = { night: ["cm1"] }) =>
  parseDispatch({ pools, launches: { Nightly: { ...validLaunch, ...launch } } } as never);

function expectInputError(work: () => unknown, path: string, excerpt: string, code = "INVALID_INPUT") {
  expect(work)
    .to.throw(CitrineError, excerpt)
    .that.satisfies((error) => error.code === code && error.path.join(".") === path);
}

describe("parseDispatch", () => {
  it("normalizes input to the wire format, idempotently", () => {
    const jmsQueueConfig = { queueName: "q", queueType: "TOPIC", isDurable: true };
    const agents = [{ agentId: "A", maxExecutionTime: "2m", parameters: { days: 7, dry: false }, jmsQueueConfig }];
    const parsed = parseNightly({ mode: "MANY", expiresAfter: "1m", agents });
    expect(parsed.launches.Nightly).to.deep.include({ mode: "many", expiresAfter: 60_000 });
    expect(parsed.launches.Nightly?.agents).to.eql([
      {
        agentId: "A",
        agentType: "JMS",
        maxExecutionTime: 120,
        parameters: { days: "7", dry: "false" },
        jmsQueueConfig: { queueName: "q", queueType: "topic", isDurable: "true" },
      },
    ]);
    expect(parseDispatch(parsed)).to.eql(parsed);
  });

  it("treats the names of Object.prototype's properties like any other", () => {
    const parsed = parseDispatch(JSON.parse('{ "pools": { "__proto__": ["cm1"] } }'));
    expect(Object.entries(parsed.pools)).to.eql([["__proto__", ["cm1"]]]);
    expectInputError(() => parseNightly({ pool: "constructor" }), "launches.Nightly.pool", '"constructor"');
  });

  const withAgent = (fields: object) => ({ agents: [{ agentId: "A", ...fields }] });
  const invalidLaunches: [launch: object, path: string, excerpt: string, code?: string][] = [
    [{ pool: "day" }, "pool", '"day"'],
    [{ mode: "all" }, "mode", "any, many"],
    [{ application: "a|b" }, "application", '"a|b"'],
    [{ asap: true }, "triggers", "asap: true"],
    [{ expiresAfter: 0 }, "expiresAfter", "greater than 0"],
    [{ trigers: [] }, "trigers", '"trigers"'],
    [{ triggers: [{ cron: "0 0 25 * * ?" }] }, "triggers.0.cron", "25", "INVALID_CRON"],
    [{ triggers: [{ every: "1h" }, { every: "2h" }] }, "triggers.0", "name is required"],
    [{ triggers: [{ every: "1h", job: "other" }] }, "triggers.0.job", '"job"'],
    [{ agents: [] }, "agents", "1 to 1000"],
    [{ agents: [{}] }, "agents.0.agentId", "undefined", "INVALID_NAME"],
    [withAgent({ timeout: 1 }), "agents.0.timeout", '"timeout"'],
    [withAgent({ maxExecutionTime: -1 }), "agents.0.maxExecutionTime", "-1"],
    [withAgent({ parameters: { list: [1] } }), "agents.0.parameters.list", '"list"'],
    [withAgent({ jmsQueueConfig: { queueName: "a,b" } }), "agents.0.jmsQueueConfig.queueName", '"a,b"'],
    [withAgent({ agentType: "Timer", jmsQueueConfig: { queueName: "q" } }), "agents.0.agentType", "Timer"],
  ];
  for (const [launch, path, excerpt, code] of invalidLaunches) {
    it(`rejects ${JSON.stringify(launch)}`, () => {
      expectInputError(() => parseNightly(launch), `launches.Nightly.${path}`, excerpt, code);
      expect(() => parseNightly(launch)).to.throw('launch "Nightly"');
    });
  }

  it("rejects a launch with neither triggers nor asap", () => {
    expectInputError(() => parseNightly({ triggers: undefined }), "launches.Nightly", "triggers or asap: true");
  });

  it("rejects invalid pools", () => {
    for (const [night, path, excerpt] of [
      [[], "pools.night", "1 to 1000"],
      ["cm1", "pools.night", "1 to 1000"],
      [["cm1", "cm1"], "pools.night.1", '"cm1"'],
      [["cm1", "cm|2"], "pools.night.1", '"cm|2"'],
      [[7], "pools.night.0", "7"],
    ]) {
      expectInputError(() => parseNightly({}, { night }), path, excerpt);
    }
  });

  it("rejects two launches with the same trigger name", () => {
    const launches = { A: validLaunch, B: { ...validLaunch, triggers: [{ name: "A", every: "1h" }] } };
    expectInputError(() => parseDispatch({ pools: { night: ["cm1"] }, launches }), "launches.B.triggers.0", '"A"');
  });
});

describe("toLaunchDefinitions", () => {
  it("names the job and a single trigger after the launch", () => {
    const { jobs, triggers } = toLaunchDefinitions(parseNightly({}));
    expect(jobs.map(({ name }) => name)).to.eql(["Nightly"]);
    expect(triggers).to.eql([{ name: "Nightly", job: "Nightly", cron: "0 0 3 * * ?" }]);
  });
});

describe("computeExecutionId", () => {
  it("never changes, or a launch resent after an upgrade would run twice", () => {
    expect(computeExecutionId("Ночь@1")).to.equal("60eb3b00-93a7-5132-916d-b4683cbbc3ba");
  });
});
