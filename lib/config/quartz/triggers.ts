// Reads the triggers of a Quartz jobs file, and the elements that triggers and jobs have in common.
import type { TriggerInput } from "../../model/input/inputs.ts";
import { DEFAULT_GROUP, type FullKey } from "../../model/keys.ts";
import { parseInstant } from "../../time/zone/instant.ts";
import type { Declaration } from "../builder.ts";
import { rewriteLargeSteps } from "../large-steps.ts";
import { type Origin, validateAt } from "../source.ts";
import { formatSuggestion } from "../suggest.ts";
import type { QuartzContext } from "./context.ts";
import { resolveQuartzTimeZone } from "./time-zones.ts";
import type { XmlElement } from "./xml.ts";

const COMMON_ELEMENTS = [
  ...["name", "group", "description", "job-name", "job-group", "priority", "calendar-name", "job-data-map"],
  ...["start-time", "start-time-seconds-in-future", "end-time", "misfire-instruction", "volatility", "volatile"],
  "trigger-listener-ref",
];
const INTERVAL_ELEMENTS = [...COMMON_ELEMENTS, "repeat-interval", "repeat-interval-unit", "time-zone"];
const SIMPLE_ELEMENTS = [...COMMON_ELEMENTS, "repeat-count", "repeat-interval"];
const CRON_ELEMENTS = [...COMMON_ELEMENTS, "cron-expression", "time-zone"];

/** The XML element for each input field whose name differs. */
const ELEMENT_BY_FIELD: Record<string, string> = {
  handler: "job-class",
  data: "job-data-map",
  job: "job-name",
  calendar: "calendar-name",
  cron: "cron-expression",
  every: "repeat-interval",
  calendarInterval: "repeat-interval",
  repeat: "repeat-count",
  startAt: "start-time",
  startIn: "start-time-seconds-in-future",
  endAt: "end-time",
  timeZone: "time-zone",
  misfire: "misfire-instruction",
};

/** Keyed by .NET name. Java's names are the same words in upper snake case, prefixed with MISFIRE_INSTRUCTION_. */
const MISFIRES = {
  SmartPolicy: "smart",
  InstructionNotSet: "smart",
  IgnoreMisfirePolicy: "ignore",
  DoNothing: "do-nothing",
  FireOnceNow: "fire-once-now",
  FireNow: "fire-now",
  RescheduleNextWithExistingCount: "next-with-existing-count",
  RescheduleNextWithRemainingCount: "next-with-remaining-count",
  RescheduleNowWithExistingRepeatCount: "now-with-existing-count",
  RescheduleNowWithRemainingRepeatCount: "now-with-remaining-count",
};
const MISFIRE_BY_NORMALIZED_NAME = new Map(
  Object.entries(MISFIRES).map(([name, misfire]) => [name.toLowerCase(), misfire]),
);

export function readKey(element: XmlElement, prefix = ""): FullKey {
  return {
    group: element.findChild(`${prefix}group`)?.text ?? DEFAULT_GROUP,
    name: element.requireChild(`${prefix}name`).text,
  };
}

export function getElementOrigin(element: XmlElement): Origin {
  return element.getFieldOrigin(ELEMENT_BY_FIELD);
}

/** Every value is a string, as in Quartz. */
export function readJobData(element: XmlElement): Record<string, string> | undefined {
  const map = element.findChild("job-data-map");
  if (!map) return undefined;
  map.validateChildren(["entry"]);
  const entries = map.children.map((entry) => {
    entry.validateChildren(["key", "value"]);
    entry.findChild("value")?.validateChildren([]);
    return [entry.requireChild("key").text, entry.findChild("value")?.text ?? ""];
  });
  return Object.fromEntries(entries);
}

export function readTrigger(element: XmlElement, job: FullKey, context: QuartzContext): Declaration<TriggerInput> {
  const schedule =
    element.name === "cron"
      ? readCronSchedule(element, context)
      : element.name === "simple"
        ? readSimpleSchedule(element)
        : readIntervalSchedule(element);
  const zone = element.findChild("time-zone");
  for (const listener of element.findChildren("trigger-listener-ref"))
    context.builder.warnings.add(listener.origin, "Trigger listeners are not supported.");
  const delay = element.findChild("start-time-seconds-in-future");
  const optionalFields = {
    timeZone: zone && resolveQuartzTimeZone(zone, context.builder.warnings),
    startAt: readInstant(element.findChild("start-time"), context),
    startIn: delay && delay.parseInteger() * 1000,
    endAt: readInstant(element.findChild("end-time"), context),
    misfire: readMisfire(element.findChild("misfire-instruction")),
    priority: element.findChild("priority")?.parseInteger(),
    calendar: element.findChild("calendar-name")?.text,
    description: element.findChild("description")?.text,
    data: readJobData(element),
  };
  const input: Record<string, unknown> = { job };
  Object.assign(input, readKey(element), schedule);
  for (const [field, value] of Object.entries(optionalFields)) if (value !== undefined) input[field] = value;
  return { input: input as unknown as TriggerInput, origin: getElementOrigin(element) };
}

function readCronSchedule(element: XmlElement, { builder }: QuartzContext): object {
  element.validateChildren(CRON_ELEMENTS);
  const expression = element.requireChild("cron-expression");
  const fields = expression.text.split(/\s+/);
  if (expression.text.includes("${"))
    throw expression.createError(
      `Placeholders are not expanded. Replace "${expression.text}" with a literal expression.`,
    );
  // Five fields would be parsed as Unix cron, which shifts each field to the next larger unit.
  if (fields.length < 6)
    throw expression.createError(
      `"${expression.text}" has ${fields.length} fields, but a Quartz cron expression has 6 or 7.`,
    );
  return { cron: rewriteLargeSteps(fields, expression.origin, builder.warnings) };
}

function readSimpleSchedule(element: XmlElement): object {
  element.validateChildren(SIMPLE_ELEMENTS);
  const count = element.findChild("repeat-count");
  const repeat = /^repeat_?indefinitely$/i.test(count?.text ?? "") ? -1 : (count?.parseInteger() ?? 0);
  const interval = repeat === 0 ? element.findChild("repeat-interval") : element.requireChild("repeat-interval");
  return { every: interval?.parseInteger() ?? 0, repeat: repeat === -1 ? undefined : repeat };
}

function readIntervalSchedule(element: XmlElement): object {
  element.validateChildren(INTERVAL_ELEMENTS);
  const count = element.requireChild("repeat-interval").parseInteger();
  const unit = element.requireChild("repeat-interval-unit").text.toLowerCase();
  return unit === "millisecond" ? { every: count } : { calendarInterval: { count, unit } };
}

function readMisfire(element: XmlElement | undefined): string {
  if (!element) return "smart";
  const name = element.text.replace(/^MISFIRE_INSTRUCTION_/i, "");
  const misfire = MISFIRE_BY_NORMALIZED_NAME.get(name.replaceAll("_", "").toLowerCase());
  if (misfire) return misfire;
  throw element.createError(
    `Unknown misfire instruction ${element.text}. ${formatSuggestion(name, Object.keys(MISFIRES), "instructions")}`,
  );
}

function readInstant(element: XmlElement | undefined, { builder, timeZone }: QuartzContext): string | undefined {
  if (!element) return undefined;
  const instant = validateAt(element.origin, () => parseInstant(element.text, timeZone, [element.name]));
  if (!/:\d\d(\.\d*)?\s*(z|[-+]\d\d(:?\d\d)?)$/i.test(element.text)) {
    const effect = `so it is interpreted in the host's time zone, ${timeZone}, not the trigger's`;
    builder.warnings.add(element.origin, `<${element.name}> has no offset, ${effect}. Add Z or an offset.`);
  }
  return new Date(instant).toISOString();
}
