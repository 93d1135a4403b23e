import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { citrine, stopCommands } from "../../support/command.ts";
import { getSharedPostgres, postgres, runSql } from "../../support/postgres.ts";
import { describeWithProgram } from "../../support/servers.ts";
import { createTempDirectory } from "../../support/temp.ts";
import { captureRejection } from "../../support/test-context.ts";
import { buildTrigger, commitChanges, openStore, runCleanups } from "./support.ts";

const listSchemas = (url) => runSql(url, "select nspname from pg_namespace where nspname = 'citrine'");

describeWithProgram(postgres, "PostgresStore: read-only", () => {
  afterEach(stopCommands);
  afterEach(runCleanups);

  it("creates nothing for the commands that only read", async () => {
    const url = await (await getSharedPostgres()).createDatabase();
    const cwd = createTempDirectory();
    writeFileSync(
      join(cwd, "citrine.yaml"),
      `store: ${url}\njobs:\n  report:\n    command: "true"\n    triggers: [{ every: 1h }]\n`,
    );
    const plan = await citrine(["plan", "--json"], { cwd });
    expect(plan.code, plan.stderr).to.equal(0);
    expect(plan.lines[0]).to.include({ action: "add", kind: "job" });
    for (const args of [["list"], ["history"], ["why", "report"], ["fires"], ["export"], ["verify"]]) {
      const { code, stderr } = await citrine(args, { cwd });
      expect(code).not.to.equal(0);
      expect(stderr).to.include('schema "citrine"');
    }
    expect(await listSchemas(url)).to.eql([]);
  });

  it("does not migrate an older schema", async () => {
    const url = await (await getSharedPostgres()).createDatabase();
    await runSql(url, "create schema citrine; create table citrine.citrine_versions as select 1 as version");
    const error = await captureRejection(openStore(url, { readOnly: true }));
    expect(error.code).to.equal("UNSUPPORTED");
    expect(error.message).to.include("version 1");
  });

  it("reads in a read-only session, and rejects writes", async () => {
    const url = await (await getSharedPostgres()).createDatabase();
    const addTrigger = (store) => commitChanges(store, (changeSet) => changeSet.put("triggers", buildTrigger("t")));
    await addTrigger(await openStore(url));
    const store = await openStore(`${url}?options=-c%20default_transaction_read_only%3Don`, { readOnly: true });
    expect(await store.read((view) => view.get("triggers", "t"))).to.eql(buildTrigger("t"));
    expect(await store.listHistory({ limit: 1 })).to.eql([]);
    expect((await captureRejection(addTrigger(store))).code).to.equal("READ_ONLY");
    await store.close();
    expect(store.observed.log).to.eql([]);
  });
});
