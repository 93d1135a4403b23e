import { PostgresStore } from "../../../stores/postgres/index.ts";
import { getSharedPostgres, postgres } from "../../support/postgres.ts";
import { describeWithProgram } from "../../support/servers.ts";
import { describeStoreContract } from "../../support/stores.ts";
import { createSchemaName } from "./support.ts";

describeWithProgram(postgres, "PostgresStore: the contract", () => {
  describeStoreContract("PostgreSQL", async () => {
    const { url } = await getSharedPostgres();
    const schema = createSchemaName();
    return () => new PostgresStore(url, { schema });
  });
});
