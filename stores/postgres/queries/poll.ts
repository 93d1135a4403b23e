import { type DueQueue, MAX_POLLED_QUEUES, type PollResult } from "../../../lib/store/store.ts";
import { encodeTextArray } from "../connection/binary-arrays.ts";
import type { Session } from "../connection/session.ts";
import { buildTimestamp } from "../connection/sql.ts";
import { StatementBuilder } from "../connection/statement.ts";
import type { Schema } from "../schema/schema.ts";
import type { RetentionState } from "./poll-cache.ts";

/** `detail` is a table name, an aborted fire's record or the bytes of the completed fires. */
type PollRow = [kind: string, detail: string, handler: string, job: string | null, priority: string, epochMs: string];

const getTime = (row: PollRow): number => Number(row[5]);

function toDueQueue(row: PollRow): DueQueue {
  const [, table, handler, job, priority] = row;
  return {
    table: table as DueQueue["table"],
    handler,
    job: job ?? undefined,
    priority: Number(priority),
    dueAt: getTime(row),
  };
}

/** `clockOverride` replaces the database's time. If `retention` is passed, it is not read again. */
export async function pollDueTimes(
  session: Session,
  schema: Schema,
  node: string,
  handlers: ReadonlySet<string>,
  clockOverride: number | undefined,
  retention?: RetentionState,
  dueTimeFloor = -Infinity,
): Promise<PollResult> {
  const builder = new StatementBuilder();
  const statement =
    builder.build(`select kind, detail, queue_handler, queue_job, queue_priority, round(extract(epoch from "time") * 1000)
    from ${schema.quotedName}.poll(${builder.bind(node, "text")}, ${builder.bind(encodeTextArray([...handlers]), "text[]")},
      ${buildTimestamp(builder.bind(dueTimeFloor, "float8"))},
      ${buildTimestamp(builder.bind(clockOverride, "float8"))}, ${MAX_POLLED_QUEUES}, ${retention === undefined})`);
  const [rows] = await session.execute([statement]);
  const rowsByKind = Object.groupBy(rows as PollRow[], ([kind]) => kind);
  const { due = [], unhandled = [], next, earliest = [], outbox = [], abort = [], bytes = [] } = rowsByKind;
  const [nowRow] = rowsByKind.now as [PollRow];
  const { unblockRequests: _, ...purgeTimes } = retention?.earliestTimes ?? {};
  const nextOutboxDue = new Map<string, number>();
  for (const row of outbox) nextOutboxDue.set(row[2], Math.min(getTime(row), nextOutboxDue.get(row[2]) ?? Infinity));
  return {
    now: clockOverride ?? getTime(nowRow),
    dueQueues: due.map(toDueQueue),
    unhandledQueues: unhandled.map(toDueQueue),
    nextDueAt: next && Math.min(...next.map(getTime)),
    nextOutboxDue,
    earliestTimes: { ...purgeTimes, ...Object.fromEntries(earliest.map((row) => [row[1], getTime(row)])) },
    completedFireBytes: retention?.completedFireBytes ?? Number(bytes[0]?.[1]),
    abortRequests: abort.map(([, json]) => JSON.parse(json)),
  };
}
