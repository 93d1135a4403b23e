// Reads a state file of the XML job store for Java Quartz: triggers marshalled by JAXB, plain or gzipped.
import { createReadStream } from "node:fs";
import { constants, gunzipSync } from "node:zlib";
import { getErrorMessage } from "../../common/errors.ts";
import { parseTrigger } from "../../model/input/definitions.ts";
import type { TriggerInput } from "../../model/input/inputs.ts";
import { formatKey } from "../../model/keys.ts";
import { computeFirstFireTime } from "../../time/schedule/occurrences.ts";
import { parseInstant } from "../../time/zone/instant.ts";
import { getHostTimeZone } from "../../time/zone/zone.ts";
import type { AdoptedTrigger } from "../../transitions/triggers/adopt.ts";
import { rewriteLargeSteps } from "../large-steps.ts";
import { createConfigError, MAX_FILE_BYTES, MIB, readBytes, validateAt } from "../source.ts";
import { Warnings } from "../warnings.ts";
import { CRON_MISFIRES, SIMPLE_MISFIRES } from "./misfire-codes.ts";
import { resolveQuartzTimeZone } from "./time-zones.ts";
import { decodeXml, parseXml, type XmlElement } from "./xml.ts";

export interface LegacyState {
  readonly triggers: AdoptedTrigger[];
  readonly warnings: string[];
}

const HEAD_BYTES = 8192;
/** Matches a `<state>` root without the `version` attribute that Citrine's has. */
const LEGACY_ROOT_PATTERN = /^[\s\x80-\xff]*<(\w+:)?state(?![\w-])(?![^>]*\sversion\s*=)/;
const KNOWN_ELEMENTS = new Set([
  ...["name", "group", "jobName", "jobGroup", "description", "jobDataMap", "priority", "calendarName"],
  ...["startTime", "endTime", "nextFireTime", "previousFireTime", "misfireInstruction"],
  ...["cronExpression", "timeZone", "repeatCount", "repeatInterval", "timesTriggered"],
  // These describe a running Java process, and are ignored.
  ...["volatility", "fireInstanceId"],
]);
const ELEMENT_BY_FIELD: Record<string, string> = { cron: "cronExpression", every: "repeatInterval", endAt: "endTime" };
const NUMBER_TYPE_PATTERN = /^(byte|short|int|long|integer|decimal|float|double|unsigned\w+)$/;

/** Returns the triggers as input for `adoptTriggers`, or undefined if `file` has another format. */
export async function readLegacyState(file: string): Promise<LegacyState | undefined> {
  if (!(await isLegacyStateFile(file))) return undefined;
  const root = parseXml(decodeXml(file, gunzipIfCompressed(file, await readBytes(file))));
  root.validateChildren(["activeTriggers", "removedTriggers"]);
  const reader = new TriggerReader();
  const triggers = new Map<string, AdoptedTrigger>();
  for (const section of [...root.findChildren("activeTriggers"), ...root.findChildren("removedTriggers")]) {
    section.validateChildren(["entry"]);
    for (const entry of section.children) {
      const trigger = reader.readTrigger(entry.requireChild("value"), section.name === "removedTriggers");
      const message = `Duplicate trigger ${formatKey(trigger.id)}`;
      if (!triggers.has(trigger.id)) triggers.set(trigger.id, trigger);
      else if (trigger.removed) reader.warnings.add(entry.origin, `${message}. This removed entry is ignored.`);
      else throw entry.createError(`${message}. Rename or remove one.`);
    }
  }
  if (triggers.size === 0) reader.warnings.add(root.origin, "This file contains no triggers.");
  return { triggers: [...triggers.values()], warnings: reader.warnings.formatLines() };
}

/** Reads only the first bytes, because a Citrine state file may be much larger than `MAX_FILE_BYTES`. */
async function isLegacyStateFile(file: string): Promise<boolean> {
  const head = Buffer.concat(await createReadStream(file, { end: HEAD_BYTES }).toArray());
  const text = gunzipIfCompressed(file, head, constants.Z_SYNC_FLUSH)
    .toString("latin1", 0, HEAD_BYTES)
    .replaceAll("\0", "");
  return LEGACY_ROOT_PATTERN.test(text.replace(/<\?.*?\?>\s*|<!--.*?-->\s*/gs, ""));
}

function gunzipIfCompressed(file: string, bytes: Buffer, finishFlush = constants.Z_FINISH): Buffer {
  if (bytes.toString("hex", 0, 2) !== "1f8b") return bytes;
  try {
    return gunzipSync(bytes, { finishFlush, maxOutputLength: MAX_FILE_BYTES });
  } catch (error) {
    const sizeMessage = `The decompressed file exceeds the size limit of ${MAX_FILE_BYTES / MIB} MiB.`;
    const corruptionMessage = `The gzip archive is corrupt (${getErrorMessage(error)}). Import an earlier one.`;
    throw createConfigError(file, error instanceof RangeError ? sizeMessage : corruptionMessage, error);
  }
}

class TriggerReader {
  readonly warnings = new Warnings();
  readonly #hostZone = getHostTimeZone();

  /** `wrapper` contains the trigger and its fire times. Older files omit the times from the <trigger> element. */
  readTrigger(wrapper: XmlElement, removed: boolean): AdoptedTrigger {
    wrapper.validateChildren(["trigger", "nextFireTime", "previousFireTime"]);
    const element = wrapper.requireChild("trigger");
    const startTime = this.#readInstant(element.requireChild("startTime")) as number;
    const origin = element.getFieldOrigin(ELEMENT_BY_FIELD);
    const declared = validateAt(origin, () => parseTrigger(this.#readInput(element, startTime), this.#hostZone));
    const previousFireTime = this.#readInstant(
      wrapper.findChild("previousFireTime") ?? element.findChild("previousFireTime"),
    );
    const timesFired = element.findChild("timesTriggered")?.parseInteger() ?? 0;
    if (timesFired < 0)
      throw element.requireChild("timesTriggered").createError("<timesTriggered> cannot be negative.");
    let nextFireTime = this.#readInstant(wrapper.findChild("nextFireTime") ?? element.findChild("nextFireTime"));
    // A trigger that was saved before Quartz computed its first fire time is not finished.
    if (previousFireTime === undefined && timesFired === 0) {
      nextFireTime ??= computeFirstFireTime(declared.definition.schedule, { startTime });
    }
    return { ...declared, startTime, previousFireTime, nextFireTime, timesFired, removed };
  }

  #readInput(element: XmlElement, startAt: number): TriggerInput {
    const schedule = this.#readSchedule(element);
    for (const { name, origin } of element.children) {
      if (!KNOWN_ELEMENTS.has(name)) this.warnings.add(origin, `<${name}> is not supported and is ignored.`);
    }
    const calendar = element.findChild("calendarName");
    if (calendar) {
      const hint = "Declare it in your config, or the trigger excludes no times.";
      this.warnings.add(calendar.origin, `The calendar "${calendar.text}" is not in this file. ${hint}`);
    }
    return {
      name: element.requireChild("name").text,
      group: element.findChild("group")?.text,
      job: { name: element.requireChild("jobName").text, group: element.findChild("jobGroup")?.text },
      description: element.findChild("description")?.text,
      priority: element.findChild("priority")?.parseInteger(),
      calendar: calendar?.text,
      data: this.#readJobData(element.findChild("jobDataMap")),
      startAt,
      endAt: this.#readInstant(element.findChild("endTime")),
      ...schedule,
    };
  }

  #readSchedule(element: XmlElement): object {
    const type = getXsiType(element);
    if (/^cronTrigger(Impl)?$/.test(type)) {
      const zone = element.findChild("timeZone")?.requireChild("ID");
      if (!zone)
        this.warnings.add(element.origin, `This trigger has no time zone, so it uses the host's, ${this.#hostZone}.`);
      const timeZone = zone && resolveQuartzTimeZone(zone, this.warnings);
      const expression = element.requireChild("cronExpression");
      return {
        cron: rewriteLargeSteps(expression.text.split(/\s+/), expression.origin, this.warnings),
        timeZone,
        misfire: readMisfire(element, CRON_MISFIRES),
      };
    }
    if (!/^simpleTrigger(Impl)?$/.test(type)) {
      throw element.createError(
        `A trigger of type "${type}" is not supported, only cronTrigger and simpleTrigger. Remove it.`,
      );
    }
    const repeat = element.requireChild("repeatCount").parseInteger();
    const every = element.requireChild("repeatInterval").parseInteger();
    return { every, repeat: repeat === -1 ? undefined : repeat, misfire: readMisfire(element, SIMPLE_MISFIRES) };
  }

  #readJobData(map: XmlElement | undefined): object | undefined {
    map?.validateChildren(["entry"]);
    const entries = map?.children.map((entry) => [
      entry.requireChild("key").rawText,
      this.#readDataValue(entry.findChildren("value")[0]),
    ]);
    return entries && Object.fromEntries(entries);
  }

  #readDataValue(element: XmlElement | undefined): unknown {
    if (!element || element.getAttribute("nil") === "true") return null;
    const type = getXsiType(element);
    if (element.children.length > 0) {
      this.warnings.add(element.origin, `A value of the Java type "${type}" is not supported, and becomes null.`);
      return null;
    }
    if (type === "boolean") return element.parseBoolean();
    if (!NUMBER_TYPE_PATTERN.test(type)) return element.rawText;
    const number = Number(element.text || Number.NaN) + 0;
    if (/^(float|double)$/.test(type) ? Number.isFinite(number) : isLossless(element.text, number)) return number;
    this.warnings.add(element.origin, `This ${type} does not fit a JavaScript number, so it is kept as a string.`);
    return element.text;
  }

  #readInstant(element: XmlElement | undefined): number | undefined {
    return element && validateAt(element.origin, () => parseInstant(element.text, this.#hostZone, [element.name]));
  }
}

const getXsiType = (element: XmlElement): string => element.getAttribute("type")?.replace(/^.*:/, "") ?? "";

/** A double represents up to 15 significant decimal digits without loss. */
const isLossless = (text: string, number: number): boolean =>
  text.includes(".") ? Number.isFinite(number) && text.length <= 16 : Number.isSafeInteger(number);

function readMisfire(element: XmlElement, names: readonly string[]): string {
  const instruction = element.findChild("misfireInstruction");
  const name = names[(instruction?.parseInteger() ?? 0) + 1];
  if (name) return name;
  throw (instruction ?? element).createError(
    `<misfireInstruction> must be from -1 to ${names.length - 2} for this trigger type, not ${instruction?.text}.`,
  );
}
