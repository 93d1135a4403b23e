// Converts the rows of version 1, once the tables have the names and columns of version 2.
import type { FireRecord, HistoryRecord, TriggerRecord } from "../../../lib/model/records.ts";
import type { Table } from "../../../lib/model/tables.ts";
import {
  toHostCommandMessage,
  upgradeHistoryRecord,
  upgradeRecord,
  VERSION_1_HOST_COMMAND_HANDLER,
  VERSION_1_TABLES,
  type Version1Table,
} from "../../migration/version-1.ts";
import type { Session } from "../connection/session.ts";
import { HISTORY_COLUMNS } from "../queries/history.ts";
import { addRunCountDeltas } from "../queries/run-counts.ts";
import { WriteBatch } from "../queries/write-batch.ts";
import {
  type AnyRecord,
  COLUMNS,
  defineTextColumn,
  isQueueTable,
  projectColumns,
  SQL_TABLE_NAMES,
} from "../schema/row-mapping.ts";

const PAGE_SIZE = 2000;

interface StoredRow {
  readonly ctid: string;
  readonly json: string;
}

const CTID_COLUMN = defineTextColumn<StoredRow>("row_ctid", (row) => row.ctid);

export async function upgradeRows(session: Session, schema: string): Promise<void> {
  for (const table of Object.keys(VERSION_1_TABLES) as Version1Table[]) await upgradeTable(session, schema, table);
  await upgradeHistory(session, schema);
  // Host commands have left `triggers` and `fires`, so the totals are counted again.
  const count = (from: string): string => `(select count(*) from ${schema}.${from})`;
  await session.query(`with deleted as (delete from ${schema}.counters returning writer)
    insert into ${schema}.counters
      (writer, commit_sequence, keep_until, jobs, active, removed, running, pending, calendars, completed_fire_bytes)
    select gen_random_uuid(), 0, now(), ${count("jobs")}, ${count("triggers")}, ${count("removed")},
      ${count("fires where state = 'running'")}, ${count("fires where state = 'pending'")}, ${count("calendars")},
      0 from deleted having count(*) > 0`);
}

/** A cursor does not see the rows that its transaction writes after it is declared. */
async function* readPages(session: Session, from: string): AsyncGenerator<StoredRow[]> {
  await session.query(`declare version_1_rows no scroll cursor for select ctid, record from ${from}`);
  for (let rowCount = PAGE_SIZE; rowCount === PAGE_SIZE;) {
    const rows = await session.query(`fetch ${PAGE_SIZE} from version_1_rows`);
    rowCount = rows.length;
    yield rows.map(([ctid, json]) => ({ ctid, json }) as StoredRow);
  }
  await session.query("close version_1_rows");
}

async function upgradeTable(session: Session, schema: string, oldTable: Version1Table): Promise<void> {
  const table = VERSION_1_TABLES[oldTable];
  const tableName = `${schema}.${SQL_TABLE_NAMES[table]}`;
  for await (const rows of readPages(session, tableName)) {
    const records: AnyRecord[] = [];
    const hostCommands: AnyRecord[] = [];
    for (const row of rows) {
      const record = upgradeRecord(oldTable, JSON.parse(row.json));
      if (isQueueTable(table) && (record as FireRecord).handler === VERSION_1_HOST_COMMAND_HANDLER) {
        hostCommands.push(toHostCommandMessage(record as TriggerRecord | FireRecord));
      } else records.push(record);
    }
    const batch = new WriteBatch(session);
    batch.addRows(
      rows,
      [CTID_COLUMN],
      ({ from }) => `delete from ${tableName} where ctid = any(array(select row_ctid::tid from ${from}))`,
    );
    await batch.flush();
    const insertRecords = (target: Table, items: readonly AnyRecord[], conflictClause = ""): void =>
      batch.addRows(
        items,
        COLUMNS[target],
        ({ from }) =>
          `insert into ${schema}.${SQL_TABLE_NAMES[target]} (${COLUMNS[target].map(({ name }) => name)})
          select * from ${from} ${conflictClause}`,
      );
    insertRecords(table, records);
    // A trigger and a fire can stand for the same command.
    insertRecords("outbox", hostCommands, "on conflict do nothing");
    await batch.flush();
  }
}

/** The run counts start from the retained entries, since version 1 kept no totals. */
async function upgradeHistory(session: Session, schema: string): Promise<void> {
  const columns = [
    CTID_COLUMN,
    ...projectColumns(HISTORY_COLUMNS, (row: StoredRow & { entry: HistoryRecord }) => row.entry),
  ];
  const assignments = HISTORY_COLUMNS.map(({ name }) => `${name} = input.${name}`);
  for await (const page of readPages(session, `${schema}.history`)) {
    const rows = page.map((row) => ({ ...row, entry: upgradeHistoryRecord(JSON.parse(row.json)) }));
    const batch = new WriteBatch(session);
    batch.addRows(
      rows,
      columns,
      ({ from }) => `update ${schema}.history t set ${assignments} from ${from} where t.ctid = row_ctid::tid`,
    );
    addRunCountDeltas(batch, schema, { tables: {}, purgedKeys: [], history: rows.map(({ entry }) => entry) });
    await batch.flush();
  }
}
