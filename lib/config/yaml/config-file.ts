// Reads Citrine's native config format, in YAML or JSON.
import { dirname, resolve } from "node:path";
import { parseEndpoints } from "../../brokers/endpoint.ts";
import { validateInteger } from "../../common/validation.ts";
import {
  type DispatchDefinitions,
  MAX_HOST_CONCURRENCY,
  parseDispatch,
  toLaunchDefinitions,
  validateAddressName,
} from "../../dispatch/launch.ts";
import { type NotificationOptions, parseNotificationOptions } from "../../model/input/notification-rules.ts";
import type { FullKey } from "../../model/keys.ts";
import { parseLimits } from "../../runtime/options.ts";
import { hasReference } from "../../secrets/references.ts";
import type { CalendarInput } from "../../time/calendar/calendar.ts";
import { parseDuration } from "../../time/zone/duration.ts";
import { validateTimeZone } from "../../time/zone/zone.ts";
import type { ConfigBuilder } from "../builder.ts";
import type { BrokerSetting, HostSetting, Settings, StoreSetting } from "../config.ts";
import { getStoreError } from "../connections.ts";
import { readEnvFiles } from "../env-file.ts";
import type { ClassMap, FileReference } from "../quartz/context.ts";
import {
  createConfigError,
  getChildOrigin,
  type Origin,
  resolveRelativePath,
  type Source,
  validateAt,
} from "../source.ts";
import { applyDefaults } from "./defaults.ts";
import { type ConfigDocument, type ConfigDocuments, mergeSection, readDocuments } from "./include.ts";
import { addJob, readJobTemplate } from "./jobs.ts";
import { parseYaml } from "./parse.ts";
import { processReferences } from "./references.ts";
import { type CalendarConfig, classesSchema, KEY_HINTS, type RootConfig } from "./schema.ts";
import { validateDocument } from "./validate.ts";

export interface ParsedConfigFile {
  readonly settings: Settings;
  readonly quartzFiles: readonly FileReference[];
  readonly classes: ClassMap;
}

export async function readConfigFile(
  source: Source,
  hostZone: string,
  builder: ConfigBuilder,
): Promise<ParsedConfigFile> {
  const documents = await readDocuments(source, builder);
  const [main] = documents;
  const { origin, directory } = main;
  // These keys are processed later, together with those of the included files.
  const { jobs: _jobs, defaults: _defaults, notify: _notify, quartz, ...rawSettings } = main.config;
  const config: RootConfig = processReferences(rawSettings, { directory, origin, requirements: builder.requirements });
  const timeZone = validateAt(getChildOrigin(origin, "timeZone"), () => validateTimeZone(config.timeZone ?? hostZone));
  const calendars = mergeSection(documents, "calendars");
  for (const [name, calendar] of Object.entries(calendars.entries)) {
    const document = calendars.getDocument(name);
    const entryOrigin = getChildOrigin(document.origin, "calendars", name);
    builder.calendars.set(name, {
      input: await readCalendar(calendar, entryOrigin, document.file, timeZone, builder),
      origin: entryOrigin,
    });
  }
  const runAtStart = documents.flatMap((document) => addJobs(document, builder));
  const dispatch = readDispatch(documents, timeZone, builder);
  const settings: Settings = {
    timeZone,
    runAtStart,
    variables: await readEnvFiles(config.envFile ?? [], source.file, getChildOrigin(origin, "envFile"), builder),
    store: readStore(config, getChildOrigin(origin, "store"), directory),
    broker: readBroker(config, getChildOrigin(origin, "broker"), directory),
    dispatch,
    hosts: readHosts(config, dispatch, getChildOrigin(origin, "hosts"), directory, builder),
    ...validateAt(origin, () => readLimits(config)),
    notifications: readNotifications(documents, builder),
  };
  const quartzFiles = [quartz?.files ?? []].flat().map((path, index) => ({
    file: resolveRelativePath(source.file, path),
    referenceOrigin: getChildOrigin(origin, "quartz", "files", index),
  }));
  const classesContext = { ...main, origin: getChildOrigin(origin, "quartz", "classes") };
  return { settings, quartzFiles, classes: mapClasses(quartz?.classes ?? {}, classesContext, builder) };
}

/** Returns the keys of the jobs that have `runAtStart`. */
function addJobs({ config, origin, directory, defaults }: ConfigDocument, builder: ConfigBuilder): FullKey[] {
  return Object.entries(config.jobs ?? {}).flatMap(([key, input]) => {
    const job = applyDefaults(defaults, { input, origin: getChildOrigin(origin, "jobs", key) }, input.name ?? key);
    const jobKey = addJob(key, job.input, job.origin, directory, builder);
    return input.runAtStart ? [jobKey] : [];
  });
}

/** Reads a file that has the same structure as `quartz.classes`. */
export function readClassesFile(source: Source, builder: ConfigBuilder): ClassMap {
  const document = parseYaml(source);
  const context = { origin: document.origin, directory: resolve(dirname(source.file)), defaults: undefined };
  return mapClasses(validateDocument(document, classesSchema, KEY_HINTS), context, builder);
}

function mapClasses(
  classes: (typeof classesSchema)["_output"],
  { origin, directory, defaults }: Pick<ConfigDocument, "origin" | "directory" | "defaults">,
  builder: ConfigBuilder,
): ClassMap {
  return new Map(
    Object.entries(classes).map(([name, input]) => {
      const template = applyDefaults(defaults, { input, origin: getChildOrigin(origin, name) });
      return [name, { ...template, input: readJobTemplate(template.input, template.origin, directory, builder) }];
    }),
  );
}

/** A rule in an included file applies to the jobs of that file, unless it lists others. */
function readNotifications(documents: ConfigDocuments, builder: ConfigBuilder): NotificationOptions {
  const { reminderInterval } = documents[0].config;
  const rules = documents.flatMap(({ config, origin, directory }, documentIndex) => {
    const { requirements } = builder;
    const { notify = [] } = processReferences({ notify: config.notify }, { directory, origin, requirements });
    validateAt(origin, () => parseNotificationOptions({ notify, reminderInterval }));
    for (const [index, { jobs = [] }] of notify.entries())
      for (const key of [jobs].flat())
        builder.jobReferences.push({ input: key, origin: getChildOrigin(origin, "notify", index, "jobs") });
    if (documentIndex === 0 || notify.length === 0) return notify;
    const ownJobs = [
      ...Object.entries(config.jobs ?? {}).map(([key, { name = key, group }]) => ({ name, group })),
      ...Object.keys(config.launches ?? {}),
    ];
    return notify.flatMap((rule) =>
      rule.jobs === undefined && ownJobs.length === 0 ? [] : { jobs: ownJobs, ...rule },
    );
  });
  const notifications = { notify: rules.length > 0 ? rules : undefined, reminderInterval };
  // The limits on rules apply to all files together.
  validateAt(
    () => documents[0].origin(["include"]),
    () => parseNotificationOptions(notifications),
  );
  return notifications;
}

function readLimits(config: RootConfig): Settings {
  const { config: transitionConfig, ...limits } = parseLimits(config);
  const scheduler = Object.fromEntries(
    Object.entries({ ...limits, ...transitionConfig }).filter(([key]) => key in config),
  );
  return { scheduler, grace: config.grace === undefined ? undefined : parseDuration(config.grace, ["grace"]) };
}

function readStore({ store }: RootConfig, origin: Origin, baseDirectory: string): StoreSetting | undefined {
  if (store === undefined) return undefined;
  const { url: location, schema } = typeof store === "string" ? { url: store, schema: undefined } : store;
  const errorMessage = location.startsWith("${") ? undefined : getStoreError(location, schema);
  if (errorMessage) throw createConfigError(origin(), errorMessage);
  return { location, baseDirectory, schema };
}

function readBroker({ broker }: RootConfig, origin: Origin, directory: string): BrokerSetting | undefined {
  if (broker === undefined) return undefined;
  const { url, ...files } = typeof broker === "string" ? { url: broker } : broker;
  const paths = Object.entries(files).map(([option, path]) => [option, resolve(directory, path)]);
  const tls = paths.length > 0 ? Object.fromEntries(paths) : undefined;
  // `tls` has file paths. Their contents are validated on connecting.
  if (!hasReference(url)) validateAt(origin, () => parseEndpoints(url, tls && {}));
  return { url, tls };
}

function readDispatch(documents: ConfigDocuments, timeZone: string, builder: ConfigBuilder): DispatchDefinitions {
  const pools = mergeSection(documents, "pools");
  const launches = mergeSection(documents, "launches");
  const origin: Origin = (path = []) => (path[0] === "pools" ? pools : launches).getDocument(path[1]).origin(path);
  const dispatch = { pools: pools.entries, launches: launches.entries } as DispatchDefinitions;
  validateAt(origin, () => parseDispatch(dispatch, timeZone));
  for (const [name, launch] of Object.entries(dispatch.launches ?? {})) {
    builder.reserveLaunchKeys(
      toLaunchDefinitions({ launches: { [name]: launch } }),
      getChildOrigin(origin, "launches", name),
    );
  }
  return dispatch;
}

function readHosts(
  config: RootConfig,
  { pools = {} }: DispatchDefinitions,
  origin: Origin,
  directory: string,
  builder: ConfigBuilder,
): HostSetting[] {
  const servers = new Set(Object.values(pools).flat());
  return Object.entries(config.hosts ?? {}).map(([key, { name = key, application, agents, concurrency }]) => {
    const entryOrigin = getChildOrigin(origin, key);
    if (config.broker === undefined && !servers.has(name)) {
      builder.warnings.add(entryOrigin, `No pool lists the host "${name}", so it will receive no launches.`);
    }
    return validateAt(entryOrigin, () => ({
      name: validateAddressName(name, ["name"]),
      application: validateAddressName(application, ["application"]),
      agents: resolve(directory, agents),
      concurrency:
        concurrency === undefined ? undefined : validateInteger(concurrency, 1, MAX_HOST_CONCURRENCY, ["concurrency"]),
    }));
  });
}

async function readCalendar(
  { ics, base, ...calendar }: CalendarConfig,
  origin: Origin,
  file: string,
  timeZone: string,
  builder: ConfigBuilder,
): Promise<CalendarInput> {
  const baseCalendar = base && {
    base: await readCalendar(base, getChildOrigin(origin, "base"), file, timeZone, builder),
  };
  if (ics === undefined) return { ...calendar, ...baseCalendar } as CalendarInput;
  if ((calendar.type ?? "holiday") !== "holiday")
    throw createConfigError(origin(["ics"]), "ics requires type: holiday.");
  const zone = validateAt(getChildOrigin(origin, "timeZone"), () => validateTimeZone(calendar.timeZone ?? timeZone));
  const path = resolveRelativePath(file, ics);
  const { readHolidays } = await import("../ics/holidays.ts");
  const days = readHolidays(path, await builder.readFile(path, getChildOrigin(origin, "ics")), zone, builder.warnings);
  return {
    ...calendar,
    ...baseCalendar,
    type: "holiday",
    exclude: [calendar.exclude ?? [], days].flat(),
  } as CalendarInput;
}
