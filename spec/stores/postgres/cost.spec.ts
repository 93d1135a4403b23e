import { expect } from "chai";
import pg from "pg";
import { ManualClock, Scheduler } from "../../../lib/index.ts";
import { PostgresStore } from "../../../stores/postgres/index.ts";
import { getSharedPostgres, postgres, runSql } from "../../support/postgres.ts";
import { describeWithProgram } from "../../support/servers.ts";
import { DAY, START_TIME } from "../../support/test-context.ts";
import { waitUntil } from "../../support/wait-until.ts";
import { addCleanup, createSchemaName, generateArray, runCleanups } from "./support.ts";

/** Notifications, polls, counts and maintenance, which are not part of a call's transaction. */
const BACKGROUND_QUERY =
  /^notify|\.poll\(|keep_until <= now|pg_terminate_backend|can_merge|history_trimmed_at|^commit$/;
const FUTURE_TIME = Date.now() + 3650 * DAY;

/** `roundTrips` has the SQL of each round trip since `countRoundTrips` was last called. */
async function openCountedScheduler(options = {}) {
  const { url } = await getSharedPostgres();
  const pool = new pg.Pool({ connectionString: url });
  addCleanup(() => pool.end());
  const roundTrips = [];
  pool.on("connect", (client) => {
    const query = client.query.bind(client);
    client.query = (config) => {
      const sql = (config.statements ?? [config]).map(({ text }) => text).join(";");
      if (!BACKGROUND_QUERY.test(sql)) roundTrips.push(sql);
      return query(config);
    };
  });
  const schema = createSchemaName();
  const clock = new ManualClock(START_TIME);
  const store = new PostgresStore(pool, { schema });
  const scheduler = await Scheduler.open({ store, clock, handlers: { work() {} }, ...options });
  addCleanup(() => scheduler.close());
  async function countRoundTrips(call) {
    roundTrips.length = 0;
    await call();
    return roundTrips.length;
  }
  /** Returns the round trips that it takes to run what is due one millisecond from now. */
  async function countDrainRoundTrips() {
    await scheduler.start();
    await clock.advance(0);
    return countRoundTrips(() => clock.advance(1));
  }
  return { url, schema, scheduler, roundTrips, countRoundTrips, countDrainRoundTrips };
}

const buildDefinitions = (count, jobOptions, schedule) => ({
  jobs: generateArray(count, (index) => ({ name: `job${index}`, handler: "work", ...jobOptions })),
  triggers: generateArray(count, (index) => ({ name: `trigger${index}`, job: `job${index}`, ...schedule })),
});

const buildFires = (count) => generateArray(count, () => ({ job: "job", at: START_TIME + 1 }));

describeWithProgram(postgres, "PostgresStore: cost", () => {
  afterEach(runCleanups);

  for (const count of [1, 900]) {
    it(`needs a fixed number of round trips for each call with ${count} triggers of different jobs`, async () => {
      const { scheduler, countRoundTrips } = await openCountedScheduler();
      const definitions = buildDefinitions(count, { overlap: "wait" }, { at: FUTURE_TIME });
      const named = definitions.triggers.map((trigger) => ({ ...trigger, name: `other-${trigger.name}` }));
      const unnamed = named.map(({ job, at }) => ({ job, at }));
      expect({
        apply: await countRoundTrips(() => scheduler.apply(definitions)),
        applyUnchanged: await countRoundTrips(() => scheduler.apply(definitions)),
        scheduleUnnamed: await countRoundTrips(() => scheduler.schedule(unnamed)),
        scheduleNamed: await countRoundTrips(() => scheduler.schedule(named)),
        scheduleUnchanged: await countRoundTrips(() => scheduler.schedule(named)),
        enqueue: await countRoundTrips(() => scheduler.enqueueMany(unnamed)),
        listTriggers: await countRoundTrips(() => scheduler.listTriggers({ limit: 1000 })),
        unschedule: await countRoundTrips(() => scheduler.unschedule(named.map(({ name }) => name))),
      }).to.eql({
        apply: 2,
        applyUnchanged: 1,
        scheduleUnnamed: 1,
        scheduleNamed: 2,
        scheduleUnchanged: 1,
        enqueue: 1,
        listTriggers: 3,
        unschedule: 3,
      });
    });
  }

  it("applies 5,000 jobs in two round trips, and finds them unchanged in one", async () => {
    const { scheduler, countRoundTrips } = await openCountedScheduler();
    const apply = () => scheduler.apply(buildDefinitions(5000, {}, { at: FUTURE_TIME }));
    expect([await countRoundTrips(apply), await countRoundTrips(apply)]).to.eql([2, 1]);
  });

  it("enqueues in one round trip by the database's clock, unless another node has changed the job", async () => {
    const { url, schema, scheduler, countRoundTrips } = await openCountedScheduler({ clock: undefined });
    await scheduler.addJob({ name: "job", handler: "work" });
    const enqueue = () => scheduler.enqueue("job", {}, { delay: DAY });
    // On a loaded machine, the first readings of the clock may be too imprecise.
    await waitUntil("a single round trip", async () => (await countRoundTrips(enqueue)) === 1);
    await using other = await Scheduler.open({ store: new PostgresStore(url, { schema }) });
    await other.addJob({ name: "job", handler: "changed" });
    const calledAt = Date.now();
    const id = await enqueue();
    const fire = await scheduler.runQuery((view) => view.get("fires", id));
    expect(fire.handler).to.equal("changed");
    expect(fire.dueAt - DAY).to.be.within(calledAt, Date.now());
  });

  it("starts a fire that an idle node enqueues in two round trips, unless another node has paused its job", async () => {
    let onStart;
    const handlers = { work: () => onStart(roundTrips.length) };
    const { url, schema, scheduler, roundTrips } = await openCountedScheduler({ clock: undefined, handlers });
    await scheduler.addJob({ name: "job", handler: "work" });
    await scheduler.start();
    // The first claim fetches the pauses and the lease, and on a loaded machine the last poll may be too old.
    await waitUntil("two round trips", async () => {
      const started = new Promise((resolve) => (onStart = resolve));
      roundTrips.length = 0;
      await scheduler.enqueue("job");
      return (await started) === 2;
    });
    // A pause without a notification, as when that is still on its way.
    const pause = { id: 'jobs "DEFAULT"', of: "jobs", groups: "DEFAULT" };
    await runSql(url, `insert into ${schema}.pauses values ('${pause.id}', '${JSON.stringify(pause)}', 'exact')`);
    const id = await scheduler.enqueue("job");
    await waitUntil("a blocked fire", () => scheduler.runQuery((view) => view.get("fires", id)?.blockedBy));
  });

  it("enqueues, claims and completes a single fire in four round trips", async () => {
    const { scheduler, countRoundTrips, countDrainRoundTrips } = await openCountedScheduler();
    await scheduler.addJob({ name: "job", handler: "work" });
    await scheduler.enqueueMany(buildFires(1));
    expect(await countRoundTrips(() => scheduler.enqueueMany(buildFires(1)))).to.equal(1);
    expect(await countDrainRoundTrips()).to.equal(3);
  });

  for (const [description, count, jobOptions, maxCount] of [
    ["plain jobs", 400, {}, 4],
    ["non-overlapping jobs", 400, { overlap: "wait" }, 6],
    ["plain jobs", 5000, {}, 16],
  ]) {
    it(`runs the fires of ${count} ${description} in at most ${maxCount} round trips`, async () => {
      const { scheduler, countDrainRoundTrips } = await openCountedScheduler({ concurrency: 5000 });
      await scheduler.apply(buildDefinitions(count, jobOptions, { at: START_TIME + 1 }));
      expect(await countDrainRoundTrips()).to.be.at.most(maxCount);
      expect(await scheduler.stats()).to.include({ active: 0, running: 0, removed: count });
    });
  }

  it("needs two round trips for each batch of a backlog, and writes under one row for each fire besides history", async () => {
    const { url, schema, scheduler, roundTrips, countDrainRoundTrips } = await openCountedScheduler();
    await scheduler.addJob({ name: "job", handler: "work" });
    await scheduler.enqueueMany(buildFires(1000));
    await runSql(
      url,
      `create sequence ${schema}.row_count;
      create function ${schema}.count_row() returns trigger language plpgsql
        as $$ begin perform nextval('${schema}.row_count'); return null; end $$;
      do $$ declare name text; begin
        for name in select tablename from pg_tables where schemaname = '${schema}' and tablename <> 'history' loop
          execute format('create trigger count_row after insert or update or delete on ${schema}.%I
            for each row execute function ${schema}.count_row()', name);
        end loop;
      end $$`,
    );
    const roundTripCount = await countDrainRoundTrips();
    // Three claims of growing size, and a final completion.
    expect(roundTrips.filter((sql) => sql.includes("acquire_write_locks"))).to.have.length(4);
    expect(roundTripCount).to.equal(2 * 4);
    const [{ last_value: rowCount }] = await runSql(url, `select last_value from ${schema}.row_count`);
    expect(Number(rowCount)).to.be.within(30, 500);
  });

  it("runs a fan-in of 10,000 in round trips that do not grow with each fire", async () => {
    const { scheduler, countRoundTrips, countDrainRoundTrips } = await openCountedScheduler();
    await scheduler.addJob({ name: "job", handler: "work" });
    const dependsOn = await scheduler.enqueueMany(buildFires(10_000));
    let id: string;
    expect(await countRoundTrips(async () => (id = await scheduler.enqueue("job", {}, { dependsOn })))).to.be.at.most(
      5,
    );
    expect(await countDrainRoundTrips()).to.be.at.most(100);
    expect((await scheduler.getFire(id)).state).to.equal("succeeded");
  });

  const enqueueChain = async (scheduler, length) => {
    await scheduler.addJob({ name: "job", handler: "work" });
    const ids = await scheduler.enqueueMany(buildFires(1));
    while (ids.length < length) ids.push(await scheduler.enqueue("job", {}, { dependsOn: ids.slice(-1) }));
    return ids;
  };

  it("runs a chain in at most six round trips for each fire", async () => {
    const { scheduler, countDrainRoundTrips } = await openCountedScheduler();
    const ids = await enqueueChain(scheduler, 50);
    expect(await countDrainRoundTrips()).to.be.at.most(6 * ids.length);
    expect((await scheduler.getFire(ids.at(-1))).state).to.equal("succeeded");
  });

  it("cancels and retries a chain of 1,000 in a fixed number of round trips", async () => {
    const { scheduler, countRoundTrips } = await openCountedScheduler();
    const ids = await enqueueChain(scheduler, 1000);
    expect(await countRoundTrips(() => scheduler.cancelFires(ids[0]))).to.be.at.most(12);
    expect((await scheduler.getFire(ids.at(-1))).state).to.equal("cancelled");
    expect(await countRoundTrips(() => scheduler.retryFires(ids[0]))).to.be.at.most(12);
    expect((await scheduler.getFire(ids.at(-1))).state).to.equal("pending");
  });
});
