// Recognizes the events that public holiday feeds list although people work on those days.
import type ICAL from "ical.js";

export type EventKind = "holiday" | "make-up working day" | "observance";

const getText = (event: ICAL.Component, name: string): string =>
  event
    .getAllProperties(name)
    .flatMap((property) => property.getValues())
    .join("\n")
    .trim();

/** Apple marks each day off in a feed that also has festivals and make-up working days. */
export const isMarkedDayOff = (event: ICAL.Component): boolean =>
  /^WORK-HOLIDAY$/i.test(getText(event, "x-apple-special-day"));

/** Feeds for China and Taiwan write 补班, 上班 or (班) in the summary of a make-up working day. */
const WORKDAY_SUMMARY_PATTERN = /[补補]班|(?:调休|調休|補行|补行)上班|[(（]班[)）]/;
/** In every language, Google ends an observance's description with the path to the setting that hides it. */
const GOOGLE_OBSERVANCE_PATTERN = /^(?=.*Google)(?=.* > )/m;

/** `marksDaysOff` is whether any event of the same calendar passes `isMarkedDayOff`. */
export function classifyEvent(event: ICAL.Component, marksDaysOff: boolean): EventKind {
  if (isMarkedDayOff(event)) return "holiday";
  const isWorkday =
    /^ALTERNATE-WORKDAY$/i.test(getText(event, "x-apple-special-day")) ||
    WORKDAY_SUMMARY_PATTERN.test(getText(event, "summary"));
  if (isWorkday) return "make-up working day";
  const description = getText(event, "description");
  const isObservance =
    marksDaysOff ||
    /^observances?$/i.test(getText(event, "categories")) ||
    /^observance$/i.test(description.split("\n", 1)[0]?.trim() ?? "") ||
    (/@google\.com$/i.test(getText(event, "uid")) && GOOGLE_OBSERVANCE_PATTERN.test(description));
  return isObservance ? "observance" : "holiday";
}
