// biome-ignore-all lint/suspicious/noTemplateCurlyInString: parameters refer to secrets this way
import { expect } from "chai";
import type { Agent } from "../../lib/dispatch/index.ts";
import { createScheduledLaunch, type DispatchTestContext, interceptSends, useTestContext } from "./test-context.ts";

const SECRET = "correct-horse-battery";

describe("References in agent parameters", () => {
  let context: DispatchTestContext;
  useTestContext((created) => {
    context = created;
  });
  before(() => {
    process.env.SHOP_LOGIN = SECRET;
  });
  after(() => {
    delete process.env.SHOP_LOGIN;
  });

  async function runLaunch(parameters: Record<string, string>, RunOnce: Agent) {
    await context.startHost("cm1", { agents: { RunOnce } });
    const agents = [{ agentId: "RunOnce", parameters }];
    const { scheduler } = await context.startManager({
      Nightly: createScheduledLaunch("any", { agents, data: { text: "${SHOP_LOGIN}" } }),
    });
    await context.advance(10_000);
    return (await scheduler.history())[0];
  }

  it("are resolved on the host, and their values reach neither the broker, history nor logs", async () => {
    const messages: unknown[] = [];
    context.wrapBroker = interceptSends((message, send) => send(message).finally(() => messages.push(message)));
    let received: unknown;
    const entry = await runLaunch({ login: "as ${SHOP_LOGIN}", literal: "$${SHOP_LOGIN}" }, ({ parameters, data }) => {
      received = { ...parameters, ...data };
      throw new Error(`Denied ${parameters.login}`);
    });
    expect(received).to.eql({ login: `as ${SECRET}`, literal: "${SHOP_LOGIN}", text: "${SHOP_LOGIN}" });
    expect(entry?.error).to.contain("Denied as ${SHOP_LOGIN}");
    expect(JSON.stringify([messages, context.logs, entry])).not.to.contain(SECRET);
  });

  it("fail the agent without calling it if the variable is not set", async () => {
    const entry = await runLaunch({ login: "${SHOP_UNSET}" }, () => context.events.push("called"));
    expect(entry?.outcome).to.equal("failed");
    expect(entry?.error).to.contain("parameters.login").and.contain("SHOP_UNSET");
    expect(context.events).to.eql([]);
  });
});
