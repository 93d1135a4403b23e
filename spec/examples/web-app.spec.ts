import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { request } from "node:http";
import { json } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { expect } from "chai";
import { createTempDirectory } from "../support/temp.ts";
import { waitUntil } from "../support/wait-until.ts";

function startScript(name, cwd) {
  const path = fileURLToPath(new URL(`../../examples/web-app/${name}`, import.meta.url));
  const child = spawn(process.execPath, [path], { cwd, env: { ...process.env, PORT: "0" } });
  const exited = once(child, "close");
  const script = {
    child,
    output: "",
    waitForOutput: (pattern) => waitUntil(`${pattern} from ${name}`, () => pattern.exec(script.output)),
    async stop() {
      child.kill("SIGTERM");
      return (await exited)[0];
    },
    [Symbol.asyncDispose]: () => script.stop(),
  };
  for (const stream of [child.stdout, child.stderr])
    stream.on("data", (chunk) => {
      script.output += chunk;
    });
  return script;
}

/** Uses a new connection, as a proxy without keep-alive does. */
async function post(port, path, body = {}) {
  const outgoing = request({ host: "127.0.0.1", port, path, method: "POST", agent: false });
  const [response] = await once(outgoing.end(JSON.stringify(body)), "response");
  return { status: response.statusCode, ...(await json(response)) };
}

describe("the web-app example", () => {
  it("passes its own tests", () => {
    const tests = fileURLToPath(new URL("../../examples/web-app/web-app.test.mjs", import.meta.url));
    const output = execFileSync(process.execPath, ["--test-reporter=tap", tests], { timeout: 30_000 });
    expect(String(output)).to.include("# pass 5");
  });

  it("fails no request during a rolling restart of its cluster and its worker", async () => {
    const directory = createTempDirectory();
    await using web = startScript("web-cluster.mjs", directory);
    const [, port] = await web.waitForOutput(/On port (\d+)/);
    const responses = [await post(port, "/tenants/acme/mails", { to: "a@example.com", text: "first" })];
    await using oldWorker = startScript("worker-process.mjs", directory);
    await oldWorker.waitForOutput(/Working/);

    let isRestarting = true;
    const clients = ["acme", "zenith", "zenith"].map(async (tenant) => {
      while (isRestarting) responses.push(await post(port, `/tenants/${tenant}/reports`).catch((error) => error));
    });
    web.child.kill("SIGHUP");
    await web.waitForOutput(/Restarted/);
    responses.push(await post(port, "/tenants/acme/mails", { to: "a@example.com", text: "second" }));
    await using newWorker = startScript("worker-process.mjs", directory);
    const exitCodes = [await oldWorker.stop()];
    await newWorker.waitForOutput(/Working/);
    isRestarting = false;
    await Promise.all(clients);
    responses.push(await post(port, "/tenants/acme/reports"));
    exitCodes.push(await web.stop(), await newWorker.stop());

    expect(responses.length).to.be.above(10);
    expect([responses.filter(({ status }) => status !== 200), exitCodes]).to.deep.equal([[], [0, 0, 0]]);
    expect((oldWorker.output + newWorker.output).match(/(?<=Mail to .*: )\w+/g)).to.deep.equal(["first", "second"]);
  });
});
