import { AgentManager } from "../../../lib/dispatch/manager/manager.ts";
import { setSecretVariables } from "../../../lib/secrets/environment.ts";
import { readConfig } from "../../config.ts";
import { formatStoreName, isCreated, selectStore, withScheduler } from "../../connection/store.ts";
import type { ConfigOptions } from "../../options.ts";
import { formatName, LocalTimeFormatter } from "../../output/format.ts";
import { printLines, printText, printToStderr, printWarning, toJsonLine, withProgress } from "../../output/output.ts";
import { Table } from "../../output/table.ts";
import { type Change, planConfig, summarizeChanges } from "../../service/apply-config.ts";

export default async function showPlan(options: ConfigOptions): Promise<void> {
  const config = await withProgress(`Reading ${options.config}`, () =>
    readConfig({ ...options, environment: process.env }),
  );
  setSecretVariables(config.variables);
  for (const warning of config.warnings) printWarning(warning);
  const location = selectStore(options.state, config.store);
  const hasStore = await isCreated(location);
  if (!hasStore) printToStderr(`No store found in ${formatStoreName(location)}, so the plan starts from an empty one.`);
  const diff = await withScheduler(
    hasStore ? location : { kind: "memory" },
    { readOnly: true, ...config.scheduler },
    (scheduler) => planConfig({ scheduler, manager: new AgentManager({ scheduler }) }, config),
  );
  if (options.json) return printLines(diff.changes.map(toJsonLine));
  const timeFormatter = new LocalTimeFormatter();
  const rows = diff.changes.map((change) => [
    change.action,
    change.kind,
    formatName(change),
    formatDetail(change, timeFormatter),
  ]);
  if (rows.length > 0)
    await printLines([...new Table(["ACTION", "KIND", "NAME", "DETAIL"], "ACTION").formatLines(rows), ""]);
  const summary = summarizeChanges(diff, { add: "to add", change: "to change", move: "to move", remove: "to remove" });
  await printText(`${summary || "Nothing to change"}, and ${diff.unchanged} unchanged.`);
}

function formatDetail({ action, kind, details, before, after }: Change, timeFormatter: LocalTimeFormatter): string {
  if (action === "add" && kind === "trigger" && !after) return "no future fire time, so it will not run";
  const isMoved = before && before.getTime() !== after?.getTime();
  return [
    details.join(", "),
    after && `next ${timeFormatter.formatShortWithRelative(after)}`,
    isMoved && `was due ${timeFormatter.formatShortWithRelative(before)}`,
  ]
    .filter(Boolean)
    .join("; ");
}
