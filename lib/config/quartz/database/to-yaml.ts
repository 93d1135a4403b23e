// Formats the config that maps the classes of imported jobs.
import { pluralize } from "../../../common/format.ts";
import type { ParsedJob } from "../../../model/input/definitions.ts";

/** Quotes a name unless it is plain in YAML. A JSON string is also a YAML string. */
const formatScalar = (text: string): string => (/^[\w/][\w./$-]*$/.test(text) ? text : JSON.stringify(text));

/** The result is valid without edits: each class is mapped to a handler that does not exist, so its jobs wait. */
export function formatClassesConfig(jobs: readonly ParsedJob[], storeDirectory: string | undefined): string {
  const jobsByClass = Map.groupBy(jobs, ({ definition }) => definition.handler);
  const classLines = [...jobsByClass.keys()]
    .sort()
    .flatMap((className) => [
      `    ${formatScalar(className)}: # ${pluralize(jobsByClass.get(className)?.length ?? 0, "job")}`,
      `      handler: ${formatScalar(className)}`,
    ]);
  return [
    storeDirectory === undefined
      ? "# Set store to the store that you import into, unless it is the directory state."
      : `store: ${formatScalar(storeDirectory)}`,
    "",
    "# The jobs, triggers and calendars are in the store. The jobs of a class wait until you replace its handler line",
    "# with what they run: command, http, module or message. A command finds the job data in CITRINE_DATA.",
    "quartz:",
    `  classes:${classLines.length === 0 ? " {}" : ""}`,
    ...classLines,
    "",
  ].join("\n");
}
