// Converts the rows of Quartz's tables to a schedule that a store can adopt, or reports every row that it cannot convert.
import { CitrineError } from "../../../common/errors.ts";
import { pluralize } from "../../../common/format.ts";
import { type ParsedJob, parseJob } from "../../../model/input/definitions.ts";
import { type GroupMatcher, toKey, validateName } from "../../../model/keys.ts";
import { parseCalendar } from "../../../time/calendar/calendar.ts";
import { getHostTimeZone } from "../../../time/zone/zone.ts";
import type { AdoptedSchedule, AdoptedTrigger } from "../../../transitions/triggers/adopt.ts";
import { Warnings } from "../../warnings.ts";
import { CHECK_IN_GRACE_MS } from "../settings.ts";
import { resolveQuartzTimeZone } from "../time-zones.ts";
import { readCalendar } from "./calendars.ts";
import { readJobData } from "./job-data.ts";
import type { JobRow, QuartzTables, RowContext } from "./tables.ts";
import { readTrigger } from "./triggers.ts";

export interface ConversionOptions {
  /** The default zone of Quartz's JVM, which the tables do not record. Default: the host's, with a warning. */
  readonly timeZone?: string | undefined;
  readonly now: number;
}

const ALL_GROUPS_PAUSED = "_$_ALL_GROUPS_PAUSED_$_";
const MAX_LISTED_ERRORS = 1000;

const formatRowName = (kind: string, name: string, group?: string): string =>
  `${kind} ${JSON.stringify(name)}${group === undefined ? "" : ` in group ${JSON.stringify(group)}`}`;

/** Throws `INVALID_DATA`, with one line for each job, trigger and calendar that cannot be converted. */
export function convertTables(
  tables: QuartzTables,
  { timeZone, now }: ConversionOptions,
): { schedule: AdoptedSchedule; warnings: string[] } {
  const warnings = new Warnings();
  const errors: string[] = [];
  const defaultZone = timeZone ?? getHostTimeZone();
  warnIfQuartzIsRunning(tables, now, warnings);

  const convertRow = <T>(rowName: string, convert: (context: RowContext) => T): T[] => {
    const origin = (): string => rowName;
    const resolveTimeZone = (id: string | null): string => {
      if (id) return resolveQuartzTimeZone({ text: id, origin }, warnings);
      if (timeZone === undefined)
        warnings.add(
          origin,
          `It uses the zone of Quartz's JVM, which is assumed to be ${defaultZone}. For another, pass --time-zone.`,
        );
      return defaultZone;
    };
    try {
      return [convert({ origin, warnings, resolveTimeZone })];
    } catch (error) {
      if (!(error instanceof CitrineError)) throw error;
      errors.push(error.code === "INVALID_CONFIG" ? error.message : `${rowName}: ${error.message}`);
      return [];
    }
  };

  const jobs = tables.jobs.flatMap((row) =>
    convertRow(formatRowName("job", row.job_name, row.job_group), (context) => readJob(row, context)),
  );
  const calendars = tables.calendars.flatMap(({ calendar_name: name, calendar }) =>
    convertRow(formatRowName("calendar", name), (context) => ({
      id: validateName(name, ["name"]),
      calendar: parseCalendar(readCalendar(calendar, context)),
    })),
  );
  const calendarNames = new Set(tables.calendars.map((row) => row.calendar_name));
  const triggers = tables.triggers.flatMap((row) =>
    convertRow(formatRowName("trigger", row.trigger_name, row.trigger_group), (context) => {
      if (row.calendar_name === null || calendarNames.has(row.calendar_name))
        return readTrigger(row, defaultZone, context);
      throw new CitrineError("INVALID_DATA", `Its calendar "${row.calendar_name}" does not exist.`);
    }),
  );
  if (errors.length > 0) throw createImportError(errors);
  const schedule = { jobs, calendars, ...convertPauses(tables, triggers, warnings) };
  return { schedule, warnings: warnings.formatLines() };
}

function createImportError(errors: string[]): CitrineError {
  const omittedCount = errors.length - MAX_LISTED_ERRORS;
  const lines = [
    `Nothing was imported, because ${pluralize(errors.length, "row")} of Quartz's tables cannot be read. Correct or delete each, in Quartz or in a copy of its tables.`,
    ...errors.sort().slice(0, MAX_LISTED_ERRORS),
    ...(omittedCount > 0 ? [`and ${omittedCount} more.`] : []),
  ];
  return new CitrineError("INVALID_DATA", lines.join("\n"));
}

/** The handler is the job's class, which a config maps under `quartz.classes`. */
function readJob(row: JobRow, context: RowContext): ParsedJob {
  if (row.is_update_data) {
    context.warnings.add(
      context.origin,
      "It has @PersistJobDataAfterExecution. Its current data is imported, and its replacement must call fire.save to change it.",
    );
  }
  return parseJob({
    name: row.job_name,
    group: row.job_group,
    handler: row.job_class_name,
    description: row.description ?? undefined,
    data: readJobData(row.job_data, context),
    durable: row.is_durable,
    overlap: row.is_nonconcurrent ? "wait" : "allow",
    recover: row.requests_recovery,
  });
}

/**
 * Quartz pauses a group by pausing each of its triggers, and resumes them all with the group. In Citrine the two pauses
 * are independent, so the triggers of a paused group get none of their own.
 */
function convertPauses(
  tables: QuartzTables,
  triggers: AdoptedTrigger[],
  warnings: Warnings,
): Pick<AdoptedSchedule, "triggers" | "pausedGroups"> {
  const unpausedGroups = new Set(
    triggers
      .filter(({ paused, nextFireTime }) => !paused && nextFireTime !== undefined)
      .map(({ id }) => toKey(id).group),
  );
  const pausedGroups = new Map<string, GroupMatcher>();
  for (const { trigger_group: group } of tables.pausedGroups) {
    const isAll = group === ALL_GROUPS_PAUSED;
    const origin = () => (isAll ? "all groups" : formatRowName("trigger group", group));
    if (isAll ? unpausedGroups.size > 0 : unpausedGroups.has(group)) {
      warnings.add(
        origin,
        "Quartz has resumed some of its triggers, so only the other triggers are paused, not the group.",
      );
      continue;
    }
    pausedGroups.set(group, isAll ? {} : group);
    warnings.add(origin, "Paused in Quartz, and so in Citrine. Resume it with the dashboard, the API or the library.");
  }
  return {
    pausedGroups: [...pausedGroups.values()],
    triggers: triggers.map((trigger) =>
      pausedGroups.has(toKey(trigger.id).group) ? { ...trigger, paused: false } : trigger,
    ),
  };
}

function warnIfQuartzIsRunning({ nodes, firedTriggers }: QuartzTables, now: number, warnings: Warnings): void {
  for (const { instance_name: name, last_checkin_time, checkin_interval } of nodes) {
    const elapsedMs = now - Number(last_checkin_time);
    if (elapsedMs > 2 * Number(checkin_interval) + CHECK_IN_GRACE_MS) continue;
    warnings.add(
      () => formatRowName("node", name),
      `The Quartz node "${name}" is still checking in, last ${Math.max(0, Math.round(elapsedMs / 1000))} s ago. Stop Quartz before the final import, or both schedulers will run the jobs.`,
    );
  }
  for (const { trigger_name: name, trigger_group: group, instance_name: node, state } of firedTriggers) {
    if (state !== "EXECUTING") continue;
    warnings.add(
      () => formatRowName("trigger", name, group),
      `Its run on the Quartz node "${node}" has not finished, and Citrine will not recover it. To repeat it, use citrine fire ${name}.`,
    );
  }
}
