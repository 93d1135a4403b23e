import { expect } from "chai";
import { captureRejection } from "../../support/test-context.ts";

export function describeDependencies(open) {
  /** The job `j` sleeps for `data.takes`, fails while its name is in `failing`, and returns its name. */
  async function openWithJob(options = {}) {
    const runs = [];
    const failing = new Set();
    const work = async ({ data, dependencies, job, sleep }) => {
      const name = data.name ?? job.name;
      runs.push({ name, data, results: dependencies.map(({ state, result }) => result ?? state) });
      if (data.takes) await sleep(data.takes);
      if (failing.has(name)) throw new Error(`${name} failed`);
      return name.toUpperCase();
    };
    const context = await open({ handlers: { work }, ...options });
    await context.scheduler.addJob({ name: "j", handler: "work" });
    return Object.assign(context, {
      runs,
      failing,
      enqueue: (name, enqueueOptions = {}, data = {}) =>
        context.scheduler.enqueue("j", { name, ...data }, enqueueOptions),
      getStates: (ids) => Promise.all(ids.map(async (id) => (await context.scheduler.getFire(id)).state)),
    });
  }

  describe("dependsOn", () => {
    it("starts a fire once each dependency has succeeded, with their results in order", async () => {
      const context = await openWithJob();
      const early = await context.enqueue("early");
      await context.advance();
      const slow = await context.enqueue("slow", {}, { takes: "1m" });
      const delayed = await context.enqueue("delayed", { delay: "9d" });
      const last = await context.enqueue("last", { dependsOn: [delayed, early, slow] });
      await context.advance("2m");
      expect((await context.scheduler.getFire(last)).waitingFor)
        .to.include(delayed)
        .and.not.include(slow);
      expect(JSON.stringify(await context.scheduler.explain({ fire: last }))).to.include(delayed);
      const { items } = await context.scheduler.listFires();
      expect(items.find(({ id }) => id === last)?.waitingFor)
        .to.include("dependencies")
        .and.not.include(last);
      await context.restart("1d");
      await context.advance("9d");
      expect(await context.scheduler.getFire(early)).to.equal(undefined);
      expect(context.runs.at(-1)).to.deep.include({ name: "last", results: ["DELAYED", "EARLY", "SLOW"] });
      expect(context.runs).to.have.length(4);
    });

    it("rejects an unknown id, and stores nothing of the batch", async () => {
      const { scheduler } = await openWithJob();
      const error = await captureRejection(scheduler.enqueueMany([{ job: "j" }, { job: "j", dependsOn: ["nope"] }]));
      expect(error).to.deep.include({ code: "NOT_FOUND", path: ["fires", 1, "dependsOn", 0] });
      expect((await scheduler.listFires()).items).to.deep.equal([]);
    });

    it("cancels every dependant of a failed fire, and brings them back when it is retried", async () => {
      const context = await openWithJob();
      context.failing.add("a");
      const a = await context.enqueue("a");
      const b = await context.enqueue("b", { dependsOn: [a] });
      const c = await context.enqueue("c", { dependsOn: [b] });
      const cleanup = await context.enqueue("cleanup", { dependsOn: [a], onDependencyFailure: "run" });
      await context.advance();
      const late = await context.enqueue("late", { dependsOn: [a] });
      const all = [a, b, c, late, cleanup];
      expect(await context.getStates(all)).to.deep.equal([
        "failed",
        "cancelled",
        "cancelled",
        "cancelled",
        "succeeded",
      ]);
      expect((await context.scheduler.getFire(b)).message).to.include(a);
      expect(context.runs.at(-1)).to.deep.include({ name: "cleanup", results: ["failed"] });

      await context.restart("3d");
      context.failing.clear();
      await context.scheduler.retryFires([a]);
      await context.advance();
      expect(context.runs.slice(2).map(({ name }) => name)).to.have.members(["a", "b", "c", "late"]);
      expect(context.runs.at(-1)).to.deep.include({ name: "c", results: ["B"] });
    });

    it("brings a dependant back only when all of its failed dependencies have succeeded", async () => {
      const context = await openWithJob();
      context.failing.add("a").add("b");
      const parts = [await context.enqueue("a"), await context.enqueue("b")];
      const last = await context.enqueue("last", { dependsOn: parts });
      await context.advance();
      context.failing.clear();
      await context.scheduler.retryFires([parts[0]]);
      await context.advance();
      expect(await context.getStates([last])).to.deep.equal(["cancelled"]);
      await context.scheduler.retryFires([parts[1]]);
      await context.advance();
      expect(context.runs.filter(({ name }) => name === "last").map(({ results }) => results)).to.deep.equal([
        ["A", "B"],
      ]);
    });

    it("cancels the dependants of a cancelled fire and of a deleted job's fire", async () => {
      const context = await openWithJob();
      await context.scheduler.addJob({ name: "other", handler: "work" });
      const upstreams = [
        await context.enqueue("a", { delay: "1h" }),
        await context.scheduler.enqueue("other", {}, { delay: "1h" }),
      ];
      const dependants = await Promise.all(upstreams.map((id) => context.enqueue("b", { dependsOn: [id] })));
      await context.scheduler.cancelFires([upstreams[0]]);
      await context.scheduler.removeJob("other");
      await context.advance("2h");
      expect(await context.getStates(dependants)).to.deep.equal(["cancelled", "cancelled"]);
      expect(context.runs).to.deep.equal([]);
    });

    it("keeps a dependant's own delay and pause", async () => {
      const context = await openWithJob();
      await context.scheduler.addJob({ name: "paused", handler: "work" });
      await context.scheduler.pauseJob("paused");
      const dependsOn = [await context.enqueue("a")];
      await context.enqueue("delayed", { dependsOn, delay: "1h" });
      await context.scheduler.enqueue("paused", {}, { dependsOn });
      await context.advance("59m");
      expect(context.runs).to.have.length(1);
      await context.scheduler.resumeJob("paused");
      await context.advance("1m");
      expect(context.runs.map(({ name }) => name)).to.deep.equal(["a", "paused", "delayed"]);
    });

    it("runs a fan-in once, and cancels and revives a chain without recursion", async () => {
      const context = await openWithJob();
      const parts = await context.scheduler.enqueueMany(Array.from({ length: 500 }, () => ({ job: "j" })));
      const chain = [await context.enqueue("head", { dependsOn: parts })];
      context.failing.add("head");
      while (chain.length < 40) chain.push(await context.enqueue("link", { dependsOn: chain.slice(-1) }));
      await context.advance();
      expect(context.runs.filter(({ name }) => name === "head").map(({ results }) => results.length)).to.deep.equal([
        500,
      ]);
      expect(await context.getStates(chain.slice(-1))).to.deep.equal(["cancelled"]);
      context.failing.clear();
      await context.scheduler.retryFires({ state: "failed" });
      await context.advance();
      expect(context.runs.filter(({ name }) => name === "link")).to.have.length(39);
    });

    it("leaves no workflow record once the fires are no longer retained", async () => {
      const context = await openWithJob();
      context.failing.add("b");
      const [a, b] = [await context.enqueue("a"), await context.enqueue("b")];
      await context.enqueue("c", { dependsOn: [a] });
      await context.enqueue("d", { dependsOn: [a, b] });
      const findRecords = () =>
        context.scheduler.runQuery((view) =>
          [a, b].flatMap((id) =>
            [view.get("upstreamResults", id) ?? [], view.find("dependenciesByUpstream", id)].flat(),
          ),
        );
      await context.advance();
      expect(await findRecords()).not.to.deep.equal([]);
      await context.advance("32d");
      expect(await findRecords()).to.deep.equal([]);
    });
  });

  describe("a job's after", () => {
    const defineJobs = (jobs) => Object.entries(jobs).map(([name, job]) => ({ name, handler: "work", ...job }));

    it("fires once each time all of its jobs have succeeded, with their latest results", async () => {
      const context = await openWithJob();
      await context.scheduler.apply(
        { jobs: defineJobs({ a: {}, b: {}, report: { after: ["a", "b"] } }) },
        { source: "s" },
      );
      const run = async (job, name) => {
        await context.scheduler.enqueue(job, { name });
        await context.advance("1s");
      };
      const getReports = () => context.runs.filter(({ name }) => name === "report").map(({ results }) => results);
      context.failing.add("bad");
      for (const [job, name] of [
        ["a", "a1"],
        ["a", "a2"],
        ["b", "bad"],
      ])
        await run(job, name);
      expect(getReports()).to.deep.equal([]);
      expect(JSON.stringify(await context.scheduler.explain({ job: "report" }))).to.match(/\bb\b/);
      await context.restart("3d");
      for (const [job, name] of [
        ["b", "b1"],
        ["b", "b2"],
        ["a", "a3"],
      ])
        await run(job, name);
      expect(getReports()).to.deep.equal([
        ["A2", "B1"],
        ["A3", "B2"],
      ]);
    });

    it("rejects a cycle that a job without references closes", async () => {
      const { scheduler } = await open();
      await scheduler.addJob({ name: "a", handler: "log", after: ["b"], onSuccess: ["b"] });
      const error = await captureRejection(scheduler.addJob({ name: "b", handler: "log" }));
      expect(error.message).to.include('"b" → "a" → "b"');
      expect(error.code).to.equal("INVALID_CHAIN");
    });

    it("rejects a cycle, also through onSuccess", async () => {
      const { scheduler } = await openWithJob();
      for (const jobs of [
        { a: { after: ["a"] } },
        { a: { after: ["b"] }, b: { after: ["a"] } },
        { a: { after: ["b"], onSuccess: "b" }, b: {} },
      ]) {
        const error = await captureRejection(scheduler.apply({ jobs: defineJobs(jobs) }, { source: "s" }));
        expect(error.path, error.message).to.include("jobs");
      }
      expect(await scheduler.getJob("a")).to.equal(undefined);
    });

    it("passes a chained job the result of the run before it", async () => {
      const context = await openWithJob();
      await context.scheduler.apply({ jobs: defineJobs({ a: { onSuccess: "b" }, b: {} }) }, { source: "s" });
      await context.scheduler.fireJob("a");
      await context.advance();
      expect(context.runs[1].results).to.deep.equal(["A"]);
      expect(context.runs[1].data.after.result).to.equal("A");
    });
  });
}
