import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { expect } from "chai";
import pg from "pg";
import { silentLogger } from "../../../lib/common/logger.ts";
import { Scheduler } from "../../../lib/index.ts";
import { PostgresStore } from "../../../stores/postgres/index.ts";
import { createCertificate, openSsl } from "../../support/certificates.ts";
import { pgBouncer, startPgBouncer } from "../../support/pgbouncer.ts";
import { getSharedPostgres, type PostgresServer, postgres, runSql, startPostgres } from "../../support/postgres.ts";
import { describeWithProgram, findFreePort } from "../../support/servers.ts";
import { createTempDirectory } from "../../support/temp.ts";
import { captureRejection } from "../../support/test-context.ts";
import { waitUntil } from "../../support/wait-until.ts";
import {
  addCleanup,
  beginTransaction,
  buildExtensionRecord,
  commitChanges,
  createSchemaName,
  generateArray,
  openStore,
  openStorePair,
  runCleanups,
} from "./support.ts";

const putRecord = (store, id: string, client?: unknown) =>
  commitChanges(store, (changeSet) => changeSet.put("extensionRecords", buildExtensionRecord(id)), client);

async function expectUnavailable(url: string, ...expectedTexts: string[]) {
  const error = await captureRejection(openStore(url));
  expect(error.code, error.message).to.equal("STORE_UNAVAILABLE");
  for (const text of expectedTexts) expect(error.message).to.include(text);
}

describeWithProgram(postgres, "PostgresStore: connecting", () => {
  let server: PostgresServer;
  before(async () => {
    server = await getSharedPostgres();
  });
  afterEach(runCleanups);

  it("connects without TLS only if the URL allows it, and otherwise names the parameter", async () => {
    const schema = createSchemaName();
    for (const query of ["ssl=false", "sslmode=disable", "sslmode=prefer&uselibpqcompat=true"])
      await putRecord(await openStore(`${server.url}?${query}`, { schema }), query);
    for (const query of ["sslmode=prefer", "sslmode=allow", "ssl=true", "sslmode=require&uselibpqcompat=true"])
      await expectUnavailable(`${server.url}?${query}`, "sslmode=disable", "uselibpqcompat=true");
  });

  it("skips unreachable and read-only servers, and follows a promotion", async () => {
    const primary = await startPostgres({ fsync: "off" });
    addCleanup(primary.remove);
    const standby = await startPostgres({ fsync: "off" }, { primaryUrl: primary.url });
    addCleanup(standby.remove);
    const [closedAddress, standbyAddress] = [await findFreePort(), standby.port].map((port) => `127.0.0.1:${port}`);
    const prefix = `postgres://postgres@${closedAddress},${standbyAddress}`;
    await expectUnavailable(`${prefix}/postgres`, `${closedAddress}: connect ECONNREFUSED`, "read-only");
    const store = await openStore(`${prefix},127.0.0.1:${primary.port}/postgres?target_session_attrs=read-write`);
    await putRecord(store, "before");
    // A clean shutdown sends the standby every commit.
    await primary.stop();
    await Promise.all([putRecord(store, "during"), standby.promote()]);
    expect((await store.list("extensionRecords")).map(({ id }) => id)).to.eql(["before", "during"]);
  });

  async function createRole(settings: string) {
    const { schema, a } = await openStorePair();
    await runSql(
      server.url,
      `create role ${schema} login; alter role ${schema} ${settings}; grant usage on schema ${schema} to ${schema};
      grant all on all tables in schema ${schema} to ${schema}`,
    );
    return { schema, url: server.url.replace("postgres@", `${schema}@`), adminStore: a };
  }

  const readConcurrently = (store) =>
    Promise.all(generateArray(30, (index) => store.read((view) => view.get("jobs", String(index)))));

  for (const owner of ["its own", "the caller's"]) {
    it(`shares the connections of ${owner} pool at the connection limit, and warns once`, async () => {
      const { schema, url } = await createRole("connection limit 3");
      const pool = new pg.Pool({ connectionString: url });
      addCleanup(() => pool.end());
      const store = await openStore(owner === "its own" ? url : pool, { schema });
      for (const _ of generateArray(5, String)) await readConcurrently(store);
      expect(store.getHealth().problem).to.equal(undefined);
      expect(store.observed.log).to.have.length(1);
      expect(store.observed.log[0]).to.match(/^warn: .*pool_size/);
    });
  }

  it("names the connection limit if it has no connection at all", async () => {
    await expectUnavailable((await createRole("connection limit 0")).url, "too many connections", "pool_size");
  });

  it("opens no more connections than pool_size, and none to listen with listen=false", async () => {
    const { schema, url } = await createRole("connection limit -1");
    await readConcurrently(await openStore(`${url}?pool_size=2&listen=false`, { schema }));
    expect(await runSql(server.url, "select from pg_stat_activity where usename = $1", [schema])).to.have.length(2);
  });

  it("waits for a lock beyond the role's statement_timeout and transaction_timeout", async () => {
    const { schema, url, adminStore } = await createRole("set statement_timeout = 300");
    if ((await runSql(server.url, "select from pg_settings where name = 'transaction_timeout'")).length > 0)
      await runSql(server.url, `alter role ${schema} set transaction_timeout = 400`);
    const store = await openStore(url, { schema });
    const client = await beginTransaction(server.url);
    await putRecord(adminStore, "locked", client);
    await Promise.all([putRecord(store, "locked"), setTimeout(600).then(() => client.query("rollback"))]);
    expect(await store.count("extensionRecords")).to.equal(1);
    expect([store.getHealth().problem, store.observed.log]).to.eql([undefined, []]);
  });

  it("finds nothing under an id that PostgreSQL cannot represent", async () => {
    const store = new PostgresStore(server.url, { schema: createSchemaName() });
    await using scheduler = await Scheduler.open({ store, logger: silentLogger });
    for (const id of ["z\0", "z\ud800"]) {
      expect(await scheduler.getFire(id)).to.equal(undefined);
      expect(await scheduler.interrupt({ fire: id })).to.equal(0);
      expect(await store.listHistory({ fire: id, limit: 1 })).to.eql([]);
    }
  });

  it("stores an error with NUL so that the documented expression can query it", async () => {
    const { url, schema, a } = await openStorePair();
    const entry = { sequence: 0, at: 0, trigger: "t", outcome: "failed", scheduledAt: 0, error: "a\0b\ud800" } as const;
    await commitChanges(a, (changeSet) => changeSet.appendHistory(entry));
    const manual = readFileSync(new URL("../../../docs/postgres.md", import.meta.url), "utf8");
    const [expression] = /regexp_replace\(record[^`]+/.exec(manual);
    expect(await runSql(url, `select ${expression}->>'error' as error from ${schema}.history`)).to.eql([
      { error: "a\ufffdb\ufffd" },
    ]);
  });

  describeWithProgram(openSsl, "over TLS", () => {
    const caFile = join(createTempDirectory(), "ca.pem");
    let tlsServer: PostgresServer;
    before(async () => {
      const { cert, key } = createCertificate("IP:127.0.0.1");
      writeFileSync(caFile, cert);
      const files = { "server.crt": cert, "server.key": key, "pg_hba.conf": "hostssl all all 127.0.0.1/32 trust" };
      tlsServer = await startPostgres({ ssl: "on", fsync: "off" }, { files });
    });
    after(() => tlsServer.remove());

    it("verifies the certificate unless the URL opts out, and names the parameter to add", async () => {
      const { url } = tlsServer;
      for (const query of ["sslmode=require", "sslmode=prefer", "ssl=true", "sslrootcert=system"])
        await expectUnavailable(`${url}?${query}`, "sslrootcert=", "uselibpqcompat=true");
      await expectUnavailable(url, "sslmode=verify-full");
      for (const query of [
        `sslmode=require&sslrootcert=${caFile}`,
        `sslmode=verify-full&sslrootcert=${caFile}`,
        "sslmode=no-verify",
        ...["require", "prefer", "allow"].map((mode) => `sslmode=${mode}&uselibpqcompat=true`),
      ]) {
        await putRecord(await openStore(`${url}?${query}`), "encrypted");
      }
    });

    it("verifies the host name under verify-ca, unless uselibpqcompat is set", async () => {
      const url = `${tlsServer.url.replace("127.0.0.1", "localhost")}?sslmode=verify-ca&sslrootcert=${caFile}`;
      await expectUnavailable(url, "localhost", "uselibpqcompat=true");
      await putRecord(await openStore(`${url}&uselibpqcompat=true`), "encrypted");
    });
  });

  describeWithProgram(pgBouncer, "through PgBouncer", () => {
    it("fires, and leaves nothing on a server connection", async () => {
      const pooler = await startPgBouncer(await server.createDatabase(), { default_pool_size: 1 });
      addCleanup(pooler.close);
      const fired = new Set<string>();
      await using scheduler = await Scheduler.open({
        store: new PostgresStore(pooler.url),
        handlers: { work: (fire) => void fired.add(fire.id) },
        logger: silentLogger,
      });
      await scheduler.start();
      await Promise.all(generateArray(100, () => scheduler.schedule({ handler: "work", at: Date.now() })));
      await waitUntil("100 fires", () => fired.size === 100);
      expect(await runSql(pooler.url, "select pg_listening_channels()")).to.eql([]);
      // PgBouncer sets application_name for each client.
      const changedSettings = "select name from pg_settings where source = 'session' and name <> 'application_name'";
      expect(await runSql(pooler.url, changedSettings)).to.eql([]);
    });

    it("applies each call once if its prepared statements are on another server connection", async () => {
      const pooler = await startPgBouncer(await server.createDatabase());
      addCleanup(pooler.close);
      const store = await openStore(pooler.url);
      const entry = { sequence: 0, at: Date.now(), trigger: "t", outcome: "succeeded", scheduledAt: 0 };
      const append = () => commitChanges(store, (changeSet) => changeSet.appendHistory(entry));
      for (let round = 0; round < 4; round++) {
        await append();
        // Occupies the server connection that the call has used.
        await beginTransaction(pooler.url);
      }
      expect(await store.listHistory({ limit: 10 })).to.have.length(4);
      expect(store.observed.log.filter((line) => !line.startsWith("info"))).to.eql([]);
    });

    it("listens with listen=true, for session mode", async () => {
      const pooler = await startPgBouncer(await server.createDatabase(), { pool_mode: "session" });
      addCleanup(pooler.close);
      const [listener, writer] = [await openStore(`${pooler.url}?listen=true`), await openStore(pooler.url)];
      await putRecord(writer, "changed");
      await waitUntil("the notification", () => listener.observed.changeCount > 0);
      expect(writer.observed.log.join()).to.include("listen=true");
    });
  });
});
