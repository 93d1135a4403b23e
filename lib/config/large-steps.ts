// cron, and Quartz up to 2.2.3, accept a step that is as large as its field. It matches only the first value.
import { type Dialect, getFields } from "../time/cron/field-syntax.ts";
import type { Origin } from "./source.ts";
import type { Warnings } from "./warnings.ts";

/** Returns the expression with each such step replaced by the one value that it matches, and warns of the change. */
export function rewriteLargeSteps(fields: readonly string[], origin: Origin, warnings: Warnings): string {
  const dialect: Dialect = fields.length === 5 ? "unix" : "quartz";
  const { second, minute, hour, day, month, weekday } = getFields(dialect);
  const definitions = [second, minute, hour, day, month, weekday].slice(dialect === "unix" ? 1 : 0);
  const hasTwoDayFields = dialect === "unix" && fields[2] !== "*" && fields[4] !== "*";
  const rewritten = fields.map((text, index) => {
    const field = definitions[index];
    if (field === undefined) return text;
    const size = field.max - field.min + 1;
    return text.replace(/(?<=^|,)(\*|\w*)(?:-\w+)?\/(\d+)(?=,|$)/g, (item, first: string, step: string) => {
      if (Number(step) < size) return item;
      // A leading * makes cron require both day fields to match, so it must stay.
      if (first === "*" && hasTwoDayFields && (field === day || field === weekday)) return `*/${size}`;
      return first === "*" || first === "" ? String(field.min) : first;
    });
  });
  const [before, after] = [fields.join(" "), rewritten.join(" ")];
  if (after !== before) {
    warnings.add(
      origin,
      `"${before}" has a step as large as its field or larger, which matches only the first value, so it is read as "${after}". For a longer interval, use every.`,
    );
  }
  return after;
}
