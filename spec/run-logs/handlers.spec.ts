// biome-ignore-all lint/suspicious/noTemplateCurlyInString: secret references use this syntax
import { expect } from "chai";
import { useEnvironment } from "../handlers/fake-fire.ts";
import { JOBS_MODULE, useScheduler } from "../handlers/scheduler-context.ts";
import { readWholeLog } from "../support/run-logs.ts";

const buildSequence = (count: number) => Array.from({ length: count }, (_, index) => `${index + 1}\n`).join("");

describe("the run log of a built-in handler", () => {
  useEnvironment({ SPEC_VALUE: "hunter2-hunter2", SPEC_API_TOKEN: "s3cret-t0ken" });
  const context = useScheduler();

  async function runJob(handler: string, options, data?) {
    const id = await context.enqueueJob({ name: "job", handler, options }, data);
    await context.scheduler.waitForResult(id);
    return readWholeLog(context.scheduler, id);
  }

  it("has all of a command's stdout and stderr, also under backpressure", async () => {
    const { getText } = await runJob("command", { command: "seq 400000 | tee /dev/stderr; printf end" });
    expect(getText("stdout") === `${buildSequence(400_000)}end`).to.equal(true);
    expect(getText("stderr") === buildSequence(400_000)).to.equal(true);
  });

  it("redacts a secret and decodes a character that two writes split", async () => {
    const command = String.raw`printf hunter; sleep 0.3; printf '2-hunter2 \303'; sleep 0.1; printf '\251 \377\n'`;
    const { text } = await runJob("command", { command, env: { KEY: "${SPEC_VALUE}" } });
    expect(text).to.equal("${SPEC_VALUE} é \uFFFD\n");
  });

  it("keeps the end of 100 MB of output", async () => {
    const { chunks, text } = await runJob("command", { command: "yes $SPEC_API_TOKEN | head -n 8000000; echo last" });
    expect(text.length).to.be.below(12 * 2 ** 20);
    expect(chunks.filter(({ omittedBytes }) => omittedBytes > 0)).to.have.length(1);
    expect(text.replaceAll("${SPEC_API_TOKEN}", "").trim()).to.equal("last");
  });

  for (const worker of [false, true]) {
    it(`has the fire.log lines of a module on ${worker ? "a worker" : "the main"} thread`, async () => {
      const { text } = await runJob("module", { path: JOBS_MODULE, export: "logLines", worker }, { count: 20_000 });
      expect(text === `${buildSequence(20_000)}token: \${SPEC_API_TOKEN} [Function: logLines]\n`).to.equal(true);
    });
  }
});
