import { randomInt } from "node:crypto";
import { inspect } from "node:util";
import { expect } from "chai";
import pg from "pg";
import { PostgresStore } from "../../../stores/postgres/index.ts";
import { getSharedPostgres, postgres, runSql } from "../../support/postgres.ts";
import { describeWithProgram, findFreePort } from "../../support/servers.ts";
import { captureRejection } from "../../support/test-context.ts";
import {
  addCleanup,
  buildExtensionRecord,
  buildFire,
  buildTrigger,
  commitChanges,
  createSchemaName,
  generateArray,
  openStore,
  openStorePair,
  runCleanups,
  WORK_QUEUE,
} from "./support.ts";

describe("PostgresStore: arguments", () => {
  it("rejects a source that is neither a URL nor a pool, without revealing it", () => {
    for (const source of ["mysql://me:secret@host/db", "postgres://me:se/cret@host/db", undefined, new pg.Client()]) {
      expect(() => new PostgresStore(source))
        .to.throw(/postgres:\/\//)
        .that.deep.includes({ code: "INVALID_INPUT", path: ["store"] })
        .with.property("message")
        .that.does.not.include("cret");
    }
  });

  it("accepts a URL that names a socket", () => {
    expect(() => new PostgresStore("postgresql://me@/db?host=/run/postgresql")).not.to.throw();
  });

  it("rejects a misspelt option and a schema name that would be truncated", () => {
    expect(() => new PostgresStore("postgres://host/db", { shema: "x" }))
      .to.throw(/"shema"/)
      .that.deep.includes({ code: "INVALID_INPUT", path: ["shema"] });
    expect(() => new PostgresStore("postgres://host/db", { schema: "é".repeat(32) }))
      .to.throw(/63 bytes/)
      .that.deep.includes({ code: "INVALID_INPUT", path: ["schema"] });
  });
});

describeWithProgram(postgres, "PostgresStore: setup", () => {
  let url: string;
  before(async () => ({ url } = await getSharedPostgres()));
  afterEach(runCleanups);

  it("creates its schema once when eight nodes start together", async () => {
    const schema = createSchemaName();
    await Promise.all(generateArray(8, () => openStore(url, { schema })));
    expect(await runSql(url, `select version from ${schema}.citrine_versions`)).to.eql([
      { version: 1 },
      { version: 2 },
    ]);
  });

  it("closes at the end of an `await using` block", async () => {
    const store = await openStore(url, { schema: createSchemaName() });
    {
      await using _ = store;
    }
    expect((await captureRejection(store.getCounts())).code).to.equal("CLOSED");
  });

  it("isolates schemas, whatever their names", async () => {
    const odd = await openStore(url, { schema: `It's "odd" $$ \\ ${createSchemaName()}` });
    const plain = await openStore(url, { schema: createSchemaName() });
    await commitChanges(odd, (changeSet) => changeSet.put("extensionRecords", buildExtensionRecord("only")));
    expect([await odd.count("extensionRecords"), await plain.count("extensionRecords")]).to.eql([1, 0]);
  });

  it("rejects a schema that a later version wrote", async () => {
    const { schema } = await openStorePair();
    await runSql(url, `insert into ${schema}.citrine_versions values (99)`);
    expect((await captureRejection(openStore(url, { schema }))).code).to.equal("STORE_TOO_NEW");
  });

  it("leaves a schema unchanged if one of its table names is in use", async () => {
    const schema = createSchemaName();
    await runSql(url, `create schema ${schema}; create table ${schema}.notes (text text)`);
    const error = await captureRejection(openStore(url, { schema }));
    expect(error.code).to.equal("STORE_FAILED");
    expect(error.message).to.include(schema).and.include('"notes" already exists');
    expect(await runSql(url, "select from pg_tables where schemaname = $1", [schema])).to.have.length(1);
  });

  it("works for a role with only DML privileges, and reports a missing privilege", async () => {
    const { schema } = await openStorePair();
    await runSql(
      url,
      `create role ${schema} login; grant usage on schema ${schema} to ${schema};
      grant select, insert, update, delete on all tables in schema ${schema} to ${schema}`,
    );
    const store = await openStore(url.replace("postgres@", `${schema}@`), { schema });
    const write = () =>
      commitChanges(store, (changeSet) => {
        changeSet.put("extensionRecords", buildExtensionRecord("n"));
        changeSet.appendHistory({ sequence: 0, at: 0, trigger: "t", outcome: "succeeded", scheduledAt: 0 });
      });
    await runSql(url, `revoke insert on ${schema}.extension_records from ${schema}`);
    expect((await captureRejection(write())).code).to.equal("STORE_FAILED");
    expect(store.getHealth().problem).to.include("permission denied");
    await runSql(url, `grant insert on ${schema}.extension_records to ${schema}`);
    await write();
    expect(store.getHealth().problem).to.equal(undefined);
  });

  it("rejects a database that cannot encode every name", async () => {
    const latin = await (await getSharedPostgres()).createDatabase("template template0 encoding 'LATIN1'");
    const error = await captureRejection(openStore(latin));
    expect(error.code).to.equal("UNSUPPORTED");
    expect(error.message).to.include("LATIN1").and.include("UTF8");
  });

  it("names the server that it cannot reach, but not the password", async () => {
    const address = `127.0.0.1:${await findFreePort()}/orders`;
    const error = await captureRejection(openStore(`postgres://me:hunter2@${address}`));
    expect(error).to.include({ code: "STORE_UNAVAILABLE" });
    expect(error.message).to.include(address);
    expect(inspect(error, { depth: 9 })).not.to.include("hunter2");
    const store = await openStore(url.replace("postgres@", "postgres:hunter2@"), { schema: createSchemaName() });
    expect(inspect([store, store.getHealth()], { depth: 9 })).not.to.include("hunter2");
  });

  it("uses a caller's one-connection pool with custom parsers and defaults, and leaves it unchanged", async () => {
    const pool = new pg.Pool({
      connectionString: url,
      max: 1,
      options: "-c default_transaction_isolation=serializable -c TimeZone=Asia/Kathmandu -c search_path=",
      types: { getTypeParser: () => (text) => `parsed ${text}` },
    });
    addCleanup(() => pool.end());
    const store = await openStore(pool, { schema: createSchemaName() });
    await Promise.all(
      generateArray(3, (index) =>
        commitChanges(store, (changeSet) => changeSet.put("triggers", buildTrigger(`t${index}`))),
      ),
    );
    expect((await store.poll("node", new Set(["work"]))).dueQueues).to.eql([{ ...WORK_QUEUE, dueAt: 1000 }]);
    await store.close();
    expect((await pool.query("show enable_seqscan")).rows).to.eql([{ enable_seqscan: "parsed on" }]);
    expect(pool.listenerCount("error")).to.equal(0);
  });

  it("stores the longest names and any string", async () => {
    const { a } = await openStorePair();
    // 250 code points of 4 bytes each, random so that the server cannot compress them.
    const createLongName = () => String.fromCodePoint(...generateArray(250, () => 0x20000 + randomInt(0xa000)));
    const id = `${createLongName()}/${createLongName()}`;
    const text = "\0 \ud800 ' \" \\ $1 $$ {,} NULL \u2028 🦊";
    const blockedBy = { kind: "job-running", key: id } as const;
    const fires = [
      buildFire(`${id}@2030-01-01T00:00:00.000Z`, {
        trigger: id,
        job: id,
        handler: createLongName(),
        dueAt: 5,
        data: text,
      }),
      buildFire(`${id}@2031-01-01T00:00:00.000Z`, {
        trigger: id,
        dueAt: 5,
        blockedBy,
        waitingFor: text,
      }),
      buildFire(`'"\\{,}NULL`, { dueAt: 8.64e15 }),
    ];
    await commitChanges(a, (changeSet) => fires.map((record) => changeSet.put("fires", record)));
    expect(await a.read((view) => fires.map(({ id }) => view.get("fires", id)))).to.eql(fires);
    expect(await a.read((view) => view.findBlocked("fires", blockedBy, 5))).to.eql([fires[1]]);
    const [queue] = (await a.poll("node", new Set([fires[0].handler]))).dueQueues;
    expect(await a.read((view) => view.findDue(queue, 5))).to.eql([fires[0]]);
    expect(await a.list("fires", { search: "\0" })).to.eql([]);
  });

  it("has columns for ad hoc queries", async () => {
    const { schema, a } = await openStorePair();
    await commitChanges(a, (changeSet) =>
      changeSet.put("triggers", buildTrigger("nightly", { dueAt: Date.UTC(2030, 0, 1, 2, 0, 0, 7) })),
    );
    expect(await runSql(url, `select id, due_at, record->>'timesFired' as fired from ${schema}.triggers`)).to.eql([
      { id: "nightly", due_at: new Date("2030-01-01T02:00:00.007Z"), fired: "0" },
    ]);
  });
});
