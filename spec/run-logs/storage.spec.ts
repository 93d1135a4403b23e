import { appendFileSync, globSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { silentLogger } from "../../lib/common/logger.ts";
import { commandHandler } from "../../lib/handlers/index.ts";
import { Scheduler } from "../../lib/index.ts";
import { parseRunLogOptions } from "../../lib/run-logs/limits.ts";
import { FileStore, RamStore } from "../../stores/index.ts";
import { readWholeLog } from "../support/run-logs.ts";
import { createTempDirectory } from "../support/temp.ts";
import { waitUntil } from "../support/wait-until.ts";

async function startScheduler(store, handler, options?) {
  const warnings = [];
  const logger = { ...silentLogger, warn: (fields) => warnings.push(fields.error) };
  const scheduler = await Scheduler.open({ store, logger, handlers: { job: handler } });
  await scheduler.addJob({ name: "job", handler: "job", options });
  await scheduler.start();
  const runJob = async () => {
    const id = await scheduler.enqueue("job", {});
    await scheduler.waitForResult(id);
    return { id, detail: (await scheduler.history({ fire: id }))[0].detail };
  };
  return { scheduler, warnings, runJob, [Symbol.asyncDispose]: () => scheduler.close() };
}

describe("the storage of run logs", () => {
  it("fails no run and blocks no command when it is full, and warns once", async () => {
    const store = new RamStore();
    store.logs.append = () => Promise.reject(new Error("ENOSPC"));
    await using context = await startScheduler(store, commandHandler, { command: "seq 1000000" });
    for (const { detail } of [await context.runJob(), await context.runJob()])
      expect(detail).to.include({ exitCode: 0, logProblem: "ENOSPC" });
    expect(context.warnings).to.deep.equal(["ENOSPC"]);
  });

  it("loses and repeats nothing after an append that was partly stored", async () => {
    const store = new FileStore(createTempDirectory());
    const append = store.logs.append.bind(store.logs);
    let hasFailed = false;
    store.logs.append = async (id, segment, lines) => {
      if (hasFailed) return append(id, segment, lines);
      await append(id, segment, lines.slice(0, -10));
      hasFailed = true;
      throw new Error("ENOSPC");
    };
    await using context = await startScheduler(store, async (fire) => {
      fire.log("x".repeat(40_000));
      await waitUntil("the first append to fail", () => hasFailed);
      fire.log("after");
    });
    const { id, detail } = await context.runJob();
    expect(detail).to.equal(undefined);
    expect((await readWholeLog(context.scheduler, id)).text).to.equal(`${"x".repeat(40_000)}\nafter\n`);
  });

  it("redacts a variable that a handler has just set, although concurrent runs share one read of the environment", async () => {
    using _variables = { [Symbol.dispose]: () => delete process.env.SPEC_LATE_TOKEN };
    let runCount = 0;
    await using context = await startScheduler(new RamStore(), (fire) => {
      process.env.SPEC_LATE_TOKEN = `late-secret-${++runCount}`;
      fire.log(process.env.SPEC_LATE_TOKEN);
    });
    for (const { id } of [await context.runJob(), await context.runJob()])
      expect((await readWholeLog(context.scheduler, id)).text).to.equal(`\${SPEC_LATE_TOKEN}\n`);
  });

  it("counts what it appends to a file after a listing", async () => {
    const { logs } = new FileStore(createTempDirectory());
    const id = "ab_1_0_a_b_c";
    await logs.append(id, 0, "12\n");
    expect((await logs.listSizes()).get(id)).to.equal(3);
    await logs.append(id, 0, "345\n");
    expect((await logs.listSizes()).get(id)).to.equal(7);
  });

  it("is called no more while a write hangs", async () => {
    const store = new RamStore();
    let appendCount = 0;
    store.logs.append = () => new Promise(() => appendCount++);
    await using context = await startScheduler(store, (fire) => fire.log("line"));
    for (const { detail } of [await context.runJob(), await context.runJob()])
      expect(detail.logProblem).to.contain("5 s");
    expect(appendCount).to.equal(1);
  });

  it("is private, and skips corrupt bytes and unrelated files", async () => {
    const directory = createTempDirectory();
    await using context = await startScheduler(new FileStore(directory), (fire) => fire.log("line"));
    const { id } = await context.runJob();
    const [path] = globSync(join(directory, "logs/*/*.jsonl"));
    expect(statSync(path).mode & 0o777).to.equal(0o600);
    appendFileSync(path, `${"\0".repeat(600_000)}\nnull\n{"at":1,"stream":"log","offset":9,"text":"later"}\n{"at":`);
    for (const unrelatedPath of [`${path}.bak`, join(directory, "logs/README")]) writeFileSync(unrelatedPath, "x");
    const { chunks } = await readWholeLog(context.scheduler, id);
    expect(chunks.map(({ text, omittedBytes }) => [text, omittedBytes])).to.deep.equal([
      ["line\n", 0],
      ["later", 4],
    ]);
    expect(await context.scheduler.listLogs()).to.have.length(1);
  });

  it("is shared by the processes of a state directory", async () => {
    const directory = createTempDirectory();
    await using owner = await Scheduler.open({ store: new FileStore(directory, { shared: true }) });
    await using worker = await startScheduler(new FileStore(directory, { shared: true }), (fire) => fire.log("line"));
    const { id } = await worker.runJob();
    for (const reader of [owner, worker.scheduler]) expect((await readWholeLog(reader, id)).text).to.equal("line\n");
  });

  it("has limits in decimal and binary units, and rejects others", () => {
    expect(parseRunLogOptions({ maxAge: "1d", maxSize: "1.5 GB", maxRunSize: "2mib" })).to.deep.equal({
      maxAge: 86_400_000,
      maxSize: 1_500_000_000,
      maxRunSize: 2_097_152,
    });
    for (const [options, field] of [
      [{ maxSize: 500 }, "maxSize"],
      [{ maxSize: "1,5GB" }, "maxSize"],
      [{ maxRunSize: 0 }, "maxRunSize"],
      [{ maxSize: "1MB", maxRunSize: "1MB" }, "maxRunSize"],
      [{ size: "1GB" }, "size"],
    ])
      expect(() => parseRunLogOptions(options))
        .to.throw()
        .that.deep.includes({ code: "INVALID_INPUT", path: ["logs", field] });
  });
});
