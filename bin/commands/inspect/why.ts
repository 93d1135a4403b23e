import { formatList } from "../../../lib/common/format.ts";
import { LAUNCH_HANDLER } from "../../../lib/dispatch/launch.ts";
import type { Explanation, JobInfo } from "../../../lib/model/info.ts";
import { withConnection } from "../../connection/connection.ts";
import { paginate } from "../../connection/pagination.ts";
import { type CommandResult, findTargetOrFire, formatKeyArguments } from "../../connection/target.ts";
import type { Connection } from "../../connection/types.ts";
import type { TargetOptions } from "../../options.ts";
import { LocalTimeFormatter } from "../../output/format.ts";
import { NOT_RUNNING_NOTICE, printResult, printToStderr, printWarning } from "../../output/output.ts";

export default async function explainTarget(name: string, options: TargetOptions): Promise<void> {
  const { fields, text } = await withConnection(options, "read", async (connection): Promise<CommandResult> => {
    const target = await findTargetOrFire(connection, name, options);
    if (connection.isEmbedded) {
      printWarning(
        "The process that locked this directory serves no control socket, so it may be running even if reported as not running.",
      );
    }
    if (!connection.isEmbedded && !(await connection.isRunning())) printToStderr(NOT_RUNNING_NOTICE);
    if (target.kind === "fire") {
      const explanation = await connection.scheduler.explain({ fire: name });
      return { fields: { kind: "fire", id: name, state: target.fire.state, ...explanation }, text: explanation.text };
    }
    const { fields, text } = await (target.kind === "job"
      ? explainJob(target.job, target.label, connection)
      : explainTrigger(target.explanation, connection));
    return { fields: { kind: target.kind, ...target.key, ...fields }, text };
  });
  await printResult(options, fields, text);
}

async function explainTrigger(explanation: Explanation, connection: Connection): Promise<CommandResult> {
  const { handler, job } = explanation.trigger;
  const launch = await getLaunchSummary(connection, handler, job?.name);
  return { fields: { ...explanation, launch }, text: [explanation.text, launch].filter(Boolean).join("\n") };
}

async function getLaunchSummary(connection: Connection, handler: string | undefined, job: string | undefined) {
  if (handler !== LAUNCH_HANDLER) return undefined;
  return (await connection.listLaunches()).find((launch) => launch.name === job)?.summary;
}

async function explainJob(
  { group, name, handler, paused }: JobInfo,
  label: string,
  connection: Connection,
): Promise<CommandResult> {
  const job = { group, name };
  const triggers = [];
  for await (const page of paginate((page) => connection.scheduler.listTriggers({ ...page, job }))) {
    triggers.push(...page.map(({ group, name }) => ({ group, name })));
  }
  const [last] = await connection.scheduler.history({ job, limit: 1 });
  const launch = await getLaunchSummary(connection, handler, name);
  const { next, notes } = await connection.scheduler.explain({ job });
  const lines = [
    `This is ${label}.`,
    launch ?? (paused && "It is paused."),
    launch && !(await connection.isRunning()) && "No scheduler is running, so the status of its hosts may be stale.",
    last && `Its last outcome was "${last.outcome}", on ${new LocalTimeFormatter().formatLong(last.at)}.`,
    last?.error,
    ...(notes.length > 0 ? [next, ...notes] : []),
    triggers.length > 0 && `Run citrine why on its triggers: ${formatList(triggers.map(formatKeyArguments), "or")}.`,
    triggers.length === 0 && !launch && "It has no active trigger, so it runs only when something fires it.",
  ];
  return { fields: { paused, triggers, last, launch, notes }, text: lines.filter(Boolean).join("\n") };
}
