import { parseJob } from "../../model/input/definitions.ts";
import type { Settings } from "../config.ts";
import { createConfigError, validateAt } from "../source.ts";
import { findClosestMatch } from "../suggest.ts";
import type { JobTemplate } from "../yaml/jobs.ts";
import type { FileReference, QuartzContext } from "./context.ts";

/** .NET uses the extension `.config` for both XML and properties, so the content is checked too. */
const isXml = (file: string, bytes: Buffer): boolean =>
  /\.xml$/i.test(file) || /^[\s\0\ufffd]*<[^<]/.test(bytes.toString("utf8", 0, 200));

export function isQuartzFile(file: string, bytes: Buffer): boolean {
  return /\.(properties|config)$/i.test(file) || isXml(file, bytes);
}

export async function readQuartzFiles(files: readonly FileReference[], context: QuartzContext): Promise<Settings> {
  const { builder, classes } = context;
  const jobsFiles: FileReference[] = [];
  let settings: Settings | undefined;
  for (const reference of files) {
    const { file, referenceOrigin, bytes = await builder.readFile(file, referenceOrigin) } = reference;
    if (isXml(file, bytes)) {
      jobsFiles.push({ file, bytes });
      continue;
    }
    if (settings)
      throw createConfigError(referenceOrigin?.() ?? file, "Only one Quartz properties file is allowed. Remove one.");
    const { readQuartzProperties } = await import("./settings.ts");
    const result = readQuartzProperties(file, bytes, builder);
    settings = result.settings;
    jobsFiles.push(...result.jobsFiles);
  }
  const usedClassNames = new Set<string>();
  for (const { file, referenceOrigin, bytes } of jobsFiles) {
    const { readQuartzJobs } = await import("./jobs.ts");
    for (const name of readQuartzJobs(file, bytes ?? (await builder.readFile(file, referenceOrigin)), context))
      usedClassNames.add(name);
  }
  const classTemplates = new Map<string, JobTemplate>();
  for (const [name, { input, origin }] of classes) {
    if (usedClassNames.has(name)) continue;
    validateAt(origin, () => parseJob({ ...input, name }));
    if (input.handler === name) builder.unmappedClasses.add(name);
    else classTemplates.set(name, input);
    // Without jobs files, the classes can only be those of jobs that were imported from Quartz's database.
    if (jobsFiles.length === 0) continue;
    const closest = findClosestMatch(name, builder.unmappedClasses);
    builder.warnings.add(
      origin,
      `No job in the Quartz files has the class ${name}.${closest ? ` Did you mean "${closest}"?` : ""}`,
    );
  }
  return { ...settings, classTemplates };
}
