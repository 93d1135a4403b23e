import { CitrineError } from "../../../lib/common/errors.ts";
import { pluralize } from "../../../lib/common/format.ts";
import { repairFolder } from "../../../stores/index.ts";
import { locateStore, requireStore } from "../../connection/store.ts";
import { EXIT_CODES } from "../../exit-codes.ts";
import type { StoreOptions } from "../../options.ts";
import { printResult, withProgress } from "../../output/output.ts";

export default async function repairStore(options: StoreOptions & { apply?: boolean }): Promise<void> {
  const location = requireStore(await locateStore(options));
  if (location.kind !== "file") {
    throw new CitrineError(
      "INVALID_ARGUMENT",
      "repair requires a state directory. Restore a database from its own backups.",
    );
  }
  const result = await withProgress(`Examining ${location.directory}`, () =>
    repairFolder(location.directory, { apply: options.apply }),
  );
  if (result.needed && !result.applied) process.exitCode = EXIT_CODES.corrupt;
  await printResult(options, result, formatRepair(result));
}

function formatRepair({
  needed,
  applied,
  steps,
  losses,
  counts,
  originals,
}: Awaited<ReturnType<typeof repairFolder>>): string {
  if (!needed) return "The store is intact and needs no repair.";
  const formatSection = (title: string, items: readonly string[]) =>
    items.length > 0 ? [title, ...items.map((text) => `  ${text}`)] : [];
  const contents = `${pluralize(counts.jobs, "job")}, ${pluralize(counts.active, "active trigger")} and ${counts.removed} removed`;
  return [
    ...formatSection(applied ? "Repair steps:" : "Planned repair steps:", steps),
    ...formatSection(applied ? "Lost:" : "Unrecoverable:", losses),
    applied
      ? `The store now contains ${contents}. The original files are in ${originals}.`
      : `The store would contain ${contents}. Nothing has been changed: add --apply to repair it.`,
  ].join("\n");
}
