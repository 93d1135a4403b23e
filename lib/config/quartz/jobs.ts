// Reads Quartz jobs XML: schemas 1.8 and 2.0, the Quartz.NET schemas, and the legacy format with a <quartz> root.

import type { InputPath } from "../../common/errors.ts";
import type { FullKey } from "../../model/keys.ts";
import type { DuplicatePolicy } from "../builder.ts";
import type { QuartzContext } from "./context.ts";
import { getElementOrigin, readJobData, readKey, readTrigger } from "./triggers.ts";
import { decodeXml, parseXml, type XmlElement } from "./xml.ts";

const JOB_ELEMENTS = [
  ...["name", "group", "description", "job-class", "job-type", "job-data-map"],
  ...["durability", "durable", "recover", "volatility", "volatile", "job-listener-ref"],
];

/** Adds the file's declarations to `context.builder`. Returns the names under which its job classes can be mapped. */
export function readQuartzJobs(file: string, bytes: Buffer, context: QuartzContext): Set<string> {
  const root = parseXml(decodeXml(file, bytes));
  const reader = new JobsReader(context);
  if (root.name === "job-scheduling-data") reader.readSchedules(root);
  else if (root.name === "quartz") reader.readLegacyFormat(root);
  else if (root.name === "state")
    throw root.createError("This is a state file, not a config. Load it with citrine import.");
  else throw root.createError(`Not a Quartz jobs file: the root element is <${root.name}>, not <job-scheduling-data>.`);
  if (reader.classNames.size === 0) context.builder.warnings.add(root.origin, "This file declares no jobs.");
  return reader.classNames;
}

class JobsReader {
  readonly classNames = new Set<string>();
  readonly #context: QuartzContext;
  #onDuplicate: DuplicatePolicy = "last";

  constructor(context: QuartzContext) {
    this.#context = context;
  }

  readSchedules(root: XmlElement): void {
    root.validateChildren(["pre-processing-commands", "processing-directives", "schedule"]);
    for (const commands of root.findChildren("pre-processing-commands")) this.#readCommands(commands);
    for (const directives of root.findChildren("processing-directives")) this.#readDirectives(directives);
    const schedules = root.findChildren("schedule");
    for (const schedule of schedules) schedule.validateChildren(["job", "trigger"]);
    const triggeredJobIds = new Set<string>();
    for (const trigger of schedules.flatMap((schedule) => schedule.findChildren("trigger"))) {
      for (const job of this.#addTriggers(trigger)) triggeredJobIds.add(`${job.group}\0${job.name}`);
    }
    for (const job of schedules.flatMap((schedule) => schedule.findChildren("job"))) {
      const { group, name } = this.#addJob(job);
      if (!job.findChild("durability", "durable")?.parseBoolean() && !triggeredJobIds.has(`${group}\0${name}`)) {
        const hint = "Check the <job-name> and <job-group> of its triggers, or set <durability> to true.";
        throw job.createError(`No trigger references the non-durable job "${name}" of group "${group}". ${hint}`);
      }
    }
  }

  /** In this format each <job> contains its <job-detail> and its triggers. */
  readLegacyFormat(root: XmlElement): void {
    root.validateChildren(["job", "calendar", "job-listener", "trigger-listener", "scheduler-listener"]);
    for (const element of root.children) {
      if (element.name !== "job") {
        this.#context.builder.warnings.add(
          element.origin,
          `<${element.name}> references a class, which is not supported.`,
        );
        continue;
      }
      element.validateChildren(["job-detail", "trigger"]);
      const detail = element.requireChild("job-detail");
      this.#addJob(detail);
      for (const trigger of element.findChildren("trigger")) this.#addTriggers(trigger, detail);
    }
  }

  #readCommands(commands: XmlElement): void {
    commands.validateChildren(["delete-jobs-in-group", "delete-triggers-in-group", "delete-job", "delete-trigger"]);
    for (const command of commands.children) {
      const table = command.name.startsWith("delete-job") ? "jobs" : "triggers";
      const isGroup = command.name.endsWith("-in-group");
      command.validateChildren(isGroup ? [] : ["name", "group"]);
      if (isGroup && command.text === "") continue;
      const target: { group: string; name?: string } = isGroup ? { group: command.text } : readKey(command);
      const subject =
        target.name === undefined ? `every ${table.slice(0, -1)}` : `the ${table.slice(0, -1)} "${target.name}"`;
      const scope = isGroup && target.group === "*" ? "in the store" : `in group "${target.group}"`;
      this.#context.builder.deletions.push({ table, ...target });
      this.#context.builder.warnings.add(
        command.origin,
        `This deletes ${subject} ${scope}, unless the config declares it.`,
      );
    }
  }

  #readDirectives(directives: XmlElement): void {
    const relativeElement = "schedule-trigger-relative-to-replaced-trigger";
    directives.validateChildren(["overwrite-existing-data", "ignore-duplicates", relativeElement]);
    const overwrite = directives.findChild("overwrite-existing-data");
    if (overwrite?.parseBoolean() === false) {
      this.#onDuplicate = directives.findChild("ignore-duplicates")?.parseBoolean() ? "first" : "reject";
      const reason = "unchanged triggers keep their progress, and changed definitions are overwritten";
      this.#context.builder.warnings.add(
        overwrite.origin,
        `<overwrite-existing-data> does not protect the store: ${reason}.`,
      );
    }
    const directive = directives.findChild(relativeElement);
    if (directive?.parseBoolean()) {
      const reason =
        "an unchanged trigger keeps its times across restarts anyway, and a changed one follows its new schedule";
      this.#context.builder.warnings.add(directive.origin, `<${relativeElement}> is ignored: ${reason}.`);
    }
  }

  #addJob(job: XmlElement): FullKey {
    const { builder, classes } = this.#context;
    job.validateChildren(JOB_ELEMENTS);
    for (const listener of job.findChildren("job-listener-ref"))
      builder.warnings.add(listener.origin, "Job listeners are not supported.");
    // .NET uses assembly-qualified names, "Type, Assembly, Version=…". The class name is the first part.
    const qualifiedName = job.requireChild("job-class", "job-type").text;
    const className = qualifiedName.replace(/,.*/s, "").trimEnd();
    const mapping = classes.get(qualifiedName) ?? classes.get(className);
    this.classNames.add(qualifiedName).add(className);
    if (!mapping) builder.unmappedClasses.add(className);
    const description = job.findChild("description")?.text;
    const data = readJobData(job);
    if (data && mapping?.input.handler === "message")
      builder.warnings.add(
        getElementOrigin(job),
        `The job data of ${className} is not sent, because message has a fixed body. Map the class to a launch to send it.`,
      );
    const { group, name } = readKey(job);
    const input = {
      group,
      name,
      handler: className,
      recover: job.findChild("recover")?.parseBoolean() ?? false,
      ...(description && { description }),
      ...mapping?.input,
      ...(data && { data: { ...(mapping?.input.data as object), ...data } }),
    };
    const origin = (path: InputPath = []) =>
      mapping && Object.hasOwn(mapping.input, path[0] ?? "") ? mapping.origin(path) : getElementOrigin(job)(path);
    builder.addJob(input, origin, this.#onDuplicate);
    return { group, name };
  }

  /** Adds the triggers in a <trigger> element, and returns the keys of their jobs. */
  #addTriggers(wrapper: XmlElement, jobDetail?: XmlElement): FullKey[] {
    wrapper.validateChildren(["cron", "simple", "calendar-interval", "date-interval"]);
    if (wrapper.children.length === 0)
      throw wrapper.createError("<trigger> requires a <cron>, <simple> or <calendar-interval>.");
    return wrapper.children.map((element) => {
      const job = jobDetail && !element.findChild("job-name") ? readKey(jobDetail) : readKey(element, "job-");
      const { input, origin } = readTrigger(element, job, this.#context);
      this.#context.builder.addTrigger(input, origin, this.#onDuplicate);
      return job;
    });
  }
}
