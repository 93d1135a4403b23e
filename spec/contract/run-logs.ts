import { expect } from "chai";
import { useEnvironment } from "../handlers/fake-fire.ts";
import { readWholeLog } from "../support/run-logs.ts";
import { captureRejection, START_TIME } from "../support/test-context.ts";
import { waitUntil } from "../support/wait-until.ts";

function logLines(fire) {
  for (let index = 1; index <= (fire.data.count ?? 1); index++) fire.log(`line ${index}`);
}

const buildLines = (from: number, to: number) =>
  Array.from({ length: to - from + 1 }, (_, index) => `line ${from + index}\n`).join("");

export function describeRunLogs(createContext) {
  async function createJobs(handlers, options = {}, jobFields = {}) {
    const context = await createContext({ handlers, ...options });
    await context.scheduler.addJob(Object.keys(handlers).map((name) => ({ name, handler: name, ...jobFields })));
    const runJob = async (name: string, data = {}) => {
      const id = await context.scheduler.enqueue(name, data);
      await context.advance();
      return id;
    };
    const listFireIds = async (filter?) => (await context.scheduler.listLogs(filter)).map(({ fireId }) => fireId);
    return { context, runJob, listFireIds };
  }

  describe("run logs", () => {
    useEnvironment({ SPEC_API_TOKEN: "s3cret-t0ken" });

    it("are complete, redacted and formatted, and survive a restart", async () => {
      const report = (fire) => {
        fire.log("%d%% of", 50, { text: "é😀\0" }, process.env.SPEC_API_TOKEN);
        logLines(fire);
      };
      const { context, runJob } = await createJobs({ report });
      const id = await runJob("report", { count: 60_000 });
      const { text, chunks } = await readWholeLog(await context.restart(), id);
      expect(text).to.equal(`50% of { text: 'é😀\\x00' } \${SPEC_API_TOKEN}\n${buildLines(1, 60_000)}`);
      expect(chunks[0]).to.deep.include({ attempt: 1, at: new Date(START_TIME), stream: "log", omittedBytes: 0 });
    });

    it("keep the lines of concurrent runs apart", async () => {
      const { context } = await createJobs({ echo: (fire) => fire.log(fire.data.text) }, {}, { overlap: "allow" });
      const texts = Array.from({ length: 20 }, (_, index) => `{"${index}", \\ NULL}`);
      const ids = await context.scheduler.enqueueMany(texts.map((text) => ({ job: "echo", data: { text } })));
      await context.advance();
      const logs = await Promise.all(ids.map((id) => readWholeLog(context.scheduler, id)));
      expect(logs.map(({ text }) => text)).to.deep.equal(texts.map((text) => `${text}\n`));
    });

    it("are listed by job, trigger, fire and time, and absent for a run that logs nothing", async () => {
      const { context, runJob, listFireIds } = await createJobs({ first: logLines, second: logLines, silent() {} });
      const firstId = await runJob("first");
      const silentId = await runJob("silent");
      await context.scheduler.schedule({ name: "later", job: "second", at: START_TIME + 1000 });
      await context.advance("1s");
      const [second] = await context.scheduler.listLogs({ trigger: "later" });
      expect(second).to.deep.include({ attempt: 1, job: { group: "DEFAULT", name: "second" } });
      expect([second.scheduledAt, second.startedAt]).to.deep.equal(Array(2).fill(new Date(START_TIME + 1000)));
      expect(await listFireIds()).to.deep.equal([second.fireId, firstId]);
      expect(await listFireIds({ limit: 1 })).to.deep.equal([second.fireId]);
      for (const filter of [{ job: "first" }, { fire: firstId }, { until: START_TIME }])
        expect(await listFireIds(filter)).to.deep.equal([firstId]);
      expect(await context.scheduler.readLog(silentId)).to.deep.include({ chunks: [], isComplete: true });
      const error = await captureRejection(context.scheduler.readLog(firstId, { after: "../x" }));
      expect(error).to.deep.include({ code: "INVALID_INPUT", path: ["after"] });
    });

    it("can be followed across a durable sleep and a retry", async () => {
      const flaky = async (fire) => {
        await fire.runStep("first", () => fire.log("step"));
        await fire.sleepStep("pause", "1m");
        fire.log(`attempt ${fire.attempt}`);
        await fire.sleep("1s");
        if (fire.attempt === 1) throw new Error("failure");
      };
      const { context, runJob } = await createJobs({ flaky }, {}, { retry: { attempts: 2, delay: "1m" } });
      const id = await runJob("flaky");
      let after: string;
      const readNext = async () => {
        const { chunks, next, isComplete } = await context.scheduler.readLog(id, { after });
        after = next;
        return (chunks.length > 0 || isComplete) && [chunks.map(({ text }) => text).join(""), isComplete];
      };
      expect(await readNext()).to.deep.equal(["step\n", false]);
      await context.advance("1m");
      expect(await waitUntil("the output of the running attempt", readNext)).to.deep.equal(["attempt 1\n", false]);
      await context.advance("1s");
      expect((await readWholeLog(context.scheduler, id, 1)).text).to.equal("step\nattempt 1\n");
      await context.advance("5m");
      expect(await readNext()).to.deep.equal(["attempt 2\n", true]);
    });

    it("keep the beginning and the end of a run past maxRunSize", async () => {
      const flood = async (fire) => {
        for (let round = 0; round < 2; round++) {
          logLines(fire);
          await fire.sleep("1s");
        }
      };
      const { context, runJob } = await createJobs({ flood }, { logs: { maxRunSize: "64KiB" } });
      const id = await runJob("flood", { count: 50_000 });
      const isTailStored = async () => (await context.scheduler.readLog(id)).chunks.at(-1)?.text.endsWith("50000\n");
      await waitUntil("the end of the first round to be stored", isTailStored);
      await context.advance("2s");
      const { chunks, text } = await readWholeLog(context.scheduler, id);
      const gaps = chunks.filter(({ omittedBytes }) => omittedBytes > 0);
      expect(gaps).to.have.length(1);
      expect(text.length).to.be.within(60_000, 70_000);
      expect(text.length + gaps[0].omittedBytes).to.equal(2 * buildLines(1, 50_000).length);
      expect(text.startsWith(buildLines(1, 3000)) && text.endsWith(buildLines(47_500, 50_000))).to.equal(true);
      const [storedBytes] = (await context.scheduler.store.logs.listSizes()).values();
      expect(storedBytes).to.be.within(60_000, 90_000);
    });

    it("expire after maxAge, unless the run is still going", async () => {
      const long = (fire) => fire.log("started") ?? fire.sleep("10h");
      const { context, runJob, listFireIds } = await createJobs(
        { short: logLines, long },
        { logs: { maxAge: "2h" }, lease: "1d" },
      );
      const [, longId] = [await runJob("short"), await runJob("long")];
      await waitUntil("both logs to be stored", async () => (await listFireIds()).length === 2);
      await context.advance("3h");
      const newId = await runJob("short");
      await waitUntil("the old log to be deleted", async () => (await listFireIds()).length === 2);
      expect(await listFireIds()).to.deep.equal([newId, longId]);
    });

    it("stay within maxSize at the expense of the job that logs most", async () => {
      const { context, runJob, listFireIds } = await createJobs(
        { quiet: logLines, noisy: logLines },
        { logs: { maxSize: "100KiB" } },
      );
      const quietId = await runJob("quiet");
      const noisyIds = [];
      while (noisyIds.length < 12) {
        await context.advance("1s");
        noisyIds.unshift(await runJob("noisy"));
      }
      await waitUntil(
        "the old logs to be deleted",
        async () => (await listFireIds({ job: "noisy" })).at(-1) === noisyIds[3],
      );
      expect(await listFireIds()).to.deep.equal([...noisyIds.slice(0, 4), quietId]);
    });

    it("are off with a maxSize of 0", async () => {
      const { context, runJob, listFireIds } = await createJobs({ report: logLines }, { logs: { maxSize: 0 } });
      expect(await context.scheduler.getFire(await runJob("report"))).to.include({ state: "succeeded" });
      expect(await listFireIds()).to.deep.equal([]);
    });
  });

  it("filters history by until", async () => {
    const context = await createContext();
    await context.scheduler.schedule({ name: "tick", handler: "log", every: "1s", startAt: START_TIME + 1000 });
    await context.advance("4s");
    const entries = await context.scheduler.history({ since: START_TIME + 2000, until: START_TIME + 3000 });
    expect(entries.map(({ at }) => at - START_TIME)).to.deep.equal([3000, 2000]);
  });
}
