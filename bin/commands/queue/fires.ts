import type { FireInfo } from "../../../lib/model/info.ts";
import type { FullKey } from "../../../lib/model/keys.ts";
import { withConnection } from "../../connection/connection.ts";
import { PAGE_SIZE, paginate } from "../../connection/pagination.ts";
import { findRemovedJob, findTargetOrFire } from "../../connection/target.ts";
import type { Connection } from "../../connection/types.ts";
import type { FireStateOptions } from "../../options.ts";
import { formatName, LocalTimeFormatter } from "../../output/format.ts";
import { printLines, printResult, printToStderr, toJsonLine } from "../../output/output.ts";
import { MAX_COLUMN_WIDTH, Table } from "../../output/table.ts";

interface FiresOptions extends FireStateOptions {
  limit?: number;
}

const DEFAULT_ROW_COUNT = 100;
const MAX_DETAIL_LENGTH = 200;
/** An id can be a name followed by a time and a suffix, which together take up to 45 columns. */
const MAX_ID_WIDTH = MAX_COLUMN_WIDTH + 45;
const LABEL_WIDTH = 12;

export default function showFires(name: string | undefined, options: FiresOptions): Promise<void> {
  return withConnection(options, "read", async (connection) => {
    if (name === undefined) return listFires(connection, undefined, options);
    const target = await findTargetOrFire(connection, name, { group: options.group, job: true }).catch(
      async (error) => ({ key: await findRemovedJob(connection, name, options, error) }),
    );
    return "fire" in target ? showFire(connection, target.fire, options) : listFires(connection, target.key, options);
  });
}

async function listFires({ scheduler }: Connection, job: FullKey | undefined, options: FiresOptions): Promise<void> {
  const { json, fireState: state, limit = json ? Infinity : DEFAULT_ROW_COUNT } = options;
  const timeFormatter = new LocalTimeFormatter();
  const rows: string[][] = [];
  let count = 0;
  const pages = paginate((page) =>
    scheduler.listFires({ ...page, job, state, limit: Math.min(limit - count, PAGE_SIZE) }),
  );
  for await (const page of pages) {
    if (json) await printLines(page.map(toJsonLine));
    else rows.push(...page.map((fire) => toRow(fire, timeFormatter)));
    count += page.length;
    if (count === limit) break;
  }
  if (json) return;
  if (count === 0) printToStderr(`There are no ${state ?? "pending or running"} fires.`);
  else
    await printLines(
      new Table(["ID", "JOB", "STATE", "ATTEMPT", "TIME", "DETAIL"], "STATE", MAX_ID_WIDTH).formatLines(rows),
    );
  const totalCount = count === limit ? await scheduler.countFires({ job, state }) : count;
  if (totalCount > count) printToStderr(`Showing ${count} of ${totalCount} fires. Raise --limit, or use --json.`);
  const failedCount = state === undefined ? await scheduler.countFires({ job, state: "failed" }) : 0;
  if (failedCount > 0) printToStderr(`Failed fires: ${failedCount}. Add --failed to list them.`);
}

function toRow(fire: FireInfo, timeFormatter: LocalTimeFormatter): string[] {
  const { waitingFor, message, error, result, progress, data } = fire;
  const detail = waitingFor
    ? `waits for ${waitingFor}`
    : (message ?? error?.message ?? JSON.stringify(result ?? progress ?? data) ?? "");
  return [
    fire.id,
    formatName(fire.job ?? fire.trigger),
    fire.state,
    String(fire.attempt),
    timeFormatter.formatShortWithRelative(fire.finishedAt ?? fire.dueAt ?? fire.startedAt),
    detail.slice(0, MAX_DETAIL_LENGTH).split("\n")[0] as string,
  ];
}

async function showFire({ scheduler }: Connection, fire: FireInfo, options: FiresOptions): Promise<void> {
  const timeFormatter = new LocalTimeFormatter();
  const fields: [label: string, value: string | undefined][] = [
    ["id", fire.id],
    [fire.job ? "job" : "trigger", formatName(fire.job ?? fire.trigger)],
    ["state", fire.state],
    ["status", options.json ? undefined : (await scheduler.explain({ fire: fire.id })).next],
    ["cause", fire.cause],
    ["priority", String(fire.priority)],
    ["attempt", String(fire.attempt)],
    ["scheduled", timeFormatter.formatLong(fire.scheduledAt)],
    ["started", fire.startedAt && timeFormatter.formatLong(fire.startedAt)],
    ["node", fire.node],
    ["data", JSON.stringify(fire.data)],
    ["progress", JSON.stringify(fire.progress)],
    ["result", JSON.stringify(fire.result)],
    ...fire.errors.map(({ attempt, name, code, message, stack = "" }): [string, string] => [
      `error ${attempt}`,
      [`${name}${code === undefined ? "" : ` [${code}]`}: ${message}`, ...(stack.match(/^ +at .*/gm) ?? [])].join("\n"),
    ]),
  ];
  const lines = fields
    .filter(([, value]) => value !== undefined)
    .map(([label, value]) => label.padEnd(LABEL_WIDTH) + value?.replaceAll("\n", `\n${" ".repeat(LABEL_WIDTH)}`));
  await printResult(options, fire, lines.join("\n"));
}
