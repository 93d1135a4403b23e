// Selects the rows of one scheduler from the tables of Quartz's JDBC job store.
import { CitrineError } from "../../../common/errors.ts";
import { formatList } from "../../../common/format.ts";
import type { Origin } from "../../source.ts";
import type { Warnings } from "../../warnings.ts";

/** Runs one statement, and returns its rows. All calls must see one snapshot of the database. */
export type RunQuery = <Row>(text: string, values?: unknown[]) => Promise<Row[]>;

export interface TableOptions {
  /** Quartz's `jobStore.tablePrefix`, which may begin with a schema. */
  readonly tablePrefix: string;
  /** Quartz's `scheduler.instanceName`. Required if the tables have several. */
  readonly schedulerName?: string | undefined;
}

/** What the conversion of one row needs. */
export interface RowContext {
  /** Names the job, trigger or calendar. */
  readonly origin: Origin;
  readonly warnings: Warnings;
  /** Converts a Java zone id. Null stands for the default zone of Quartz's JVM. */
  resolveTimeZone(id: string | null): string;
}

/** The driver returns a BIGINT as a string. */
type BigIntText = string;

export interface JobRow {
  job_name: string;
  job_group: string;
  description: string | null;
  job_class_name: string;
  is_durable: boolean;
  is_nonconcurrent: boolean;
  is_update_data: boolean;
  requests_recovery: boolean;
  job_data: Buffer | null;
}

/** A row of TRIGGERS, with the columns of the table for its `trigger_type`. Those of the other tables are null. */
export interface TriggerRow {
  trigger_name: string;
  trigger_group: string;
  job_name: string;
  job_group: string;
  description: string | null;
  next_fire_time: BigIntText | null;
  prev_fire_time: BigIntText | null;
  priority: number | null;
  trigger_state: string;
  trigger_type: string;
  start_time: BigIntText;
  end_time: BigIntText | null;
  calendar_name: string | null;
  misfire_instr: number | null;
  job_data: Buffer | null;
  cron_expression: string | null;
  time_zone_id: string | null;
  repeat_count: BigIntText | null;
  repeat_interval: BigIntText | null;
  times_triggered: BigIntText | null;
  str_prop_1: string | null;
  str_prop_2: string | null;
  str_prop_3: string | null;
  int_prop_1: number | null;
  int_prop_2: number | null;
  long_prop_1: BigIntText | null;
  bool_prop_2: boolean | null;
}

export interface QuartzTables {
  readonly jobs: JobRow[];
  readonly triggers: TriggerRow[];
  readonly calendars: { calendar_name: string; calendar: Buffer }[];
  readonly pausedGroups: { trigger_group: string }[];
  readonly firedTriggers: { trigger_name: string; trigger_group: string; instance_name: string; state: string }[];
  readonly nodes: { instance_name: string; last_checkin_time: BigIntText; checkin_interval: BigIntText }[];
}

const MAX_ROWS = 1_000_000;
/** Quartz puts the prefix into its SQL unquoted, and so does this file, so that both find the same tables. */
const TABLE_PREFIX_PATTERN = /^(([a-z_][\w$]*|"[^"\0]+")\.)?([a-z_][\w$]*)?$/i;
const DETAIL_TABLES = ["cron_triggers", "simple_triggers", "simprop_triggers"];

export async function readTables(runQuery: RunQuery, options: TableOptions): Promise<QuartzTables> {
  const { tablePrefix: prefix } = options;
  await assertTablesExist(runQuery, prefix);
  const schedulerName = await selectScheduler(runQuery, options);
  const selectRows = async <Row>(table: string, joins = ""): Promise<Row[]> => {
    const sql = `select * from ${prefix}${table} ${joins} where sched_name = $1 limit ${MAX_ROWS + 1}`;
    const rows = await runQuery<Row>(sql, [schedulerName]);
    if (rows.length <= MAX_ROWS) return rows;
    throw new CitrineError("INVALID_DATA", `${prefix}${table} has more than ${MAX_ROWS} rows, the limit of an import.`);
  };
  const joins = DETAIL_TABLES.map(
    (table) => `left join ${prefix}${table} using (sched_name, trigger_name, trigger_group)`,
  );
  return {
    jobs: await selectRows("job_details"),
    triggers: await selectRows("triggers", joins.join(" ")),
    calendars: await selectRows("calendars"),
    pausedGroups: await selectRows("paused_trigger_grps"),
    firedTriggers: await selectRows("fired_triggers"),
    nodes: await selectRows("scheduler_state"),
  };
}

async function assertTablesExist(runQuery: RunQuery, prefix: string): Promise<void> {
  if (!TABLE_PREFIX_PATTERN.test(prefix)) {
    throw new CitrineError(
      "INVALID_ARGUMENT",
      `--table-prefix must be an SQL name, such as QRTZ_ or jobs.QRTZ_; received ${JSON.stringify(prefix)}.`,
    );
  }
  const table = `${prefix}job_details`;
  if ((await runQuery("select 1 where to_regclass($1) is not null", [table])).length > 0) return;
  const candidates = await runQuery<{ prefix: string }>(
    `select quote_ident(schemaname) || '.' || left(tablename, -length('job_details')) as prefix
     from pg_tables where tablename ~ 'job_details$' order by 1 limit 10`,
  );
  const remedy =
    candidates.length === 0
      ? "Check the database in the URL."
      : `Pass --table-prefix ${formatList(
          candidates.map((candidate) => candidate.prefix),
          "or",
        )}`;
  throw new CitrineError("NOT_FOUND", `The database has no table ${table}. ${remedy}`);
}

async function selectScheduler(runQuery: RunQuery, { tablePrefix, schedulerName }: TableOptions): Promise<string> {
  const rows = await runQuery<{ sched_name: string }>(
    `select sched_name from ${tablePrefix}job_details union select sched_name from ${tablePrefix}calendars order by 1`,
  );
  const names = rows.map((row) => row.sched_name);
  if (names.length === 0) throw new CitrineError("NOT_FOUND", `The ${tablePrefix} tables have no jobs or calendars.`);
  const selectedName = schedulerName ?? (names.length === 1 ? names[0] : undefined);
  if (selectedName !== undefined && names.includes(selectedName)) return selectedName;
  throw new CitrineError(
    "INVALID_ARGUMENT",
    `--scheduler-name must name one of the schedulers in these tables: ${names.map((name) => JSON.stringify(name)).join(", ")}. Import each into its own store.`,
  );
}
