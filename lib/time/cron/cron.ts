import { CitrineError, type InputPath } from "../../common/errors.ts";
import { memoize } from "../../common/memoize.ts";
import { formatValue } from "../../common/validation.ts";
import { PatternSeries } from "../schedule/pattern-series.ts";
import { MAX_TIME_MS } from "../zone/civil.ts";
import { parseInstant } from "../zone/instant.ts";
import { getHostTimeZone, getZone, validateTimeZone } from "../zone/zone.ts";
import { splitCron } from "./dialect.ts";
import { CronSyntaxError } from "./field-syntax.ts";
import { type RewrittenCron, rewriteCron } from "./foreign-syntax.ts";
import { WallPattern } from "./search.ts";

/** A parsed cron expression in one time zone. */
export interface CompiledCron {
  /** Returns the first fire time strictly after `after`, both in epoch milliseconds, or undefined if there is none. */
  next(after: number): number | undefined;
}

/** Throws if the expression or the zone is malformed. The zone is the host's by default. */
export function compileCron(expression: string, timeZone?: string): CompiledCron {
  const explicitZone = timeZone === undefined ? undefined : validateTimeZone(timeZone);
  const { cron, timeZone: zone = getHostTimeZone() } = parseCronInput(expression, explicitZone, () => "");
  if (cron === undefined)
    throw createCronError(expression, "rate(…) counts from a start, so it needs a trigger. Use fireTimes", ["cron"]);
  const series = new PatternSeries(parseCron(cron), getZone(zone));
  return {
    next(after) {
      const time = series.next(parseInstant(after, zone));
      return time < MAX_TIME_MS ? time : undefined;
    },
  };
}

// The cache is small: a miss costs two microseconds, while patterns that reach the old generation increase memory use.
const compilePattern = memoize(1024, (expression: string) => new WallPattern(splitCron(expression)));

export function parseCron(expression: string, path: InputPath = ["cron"]): WallPattern {
  try {
    return compilePattern(expression);
  } catch (error) {
    throw error instanceof CronSyntaxError ? createCronError(expression, error.message, path) : error;
  }
}

/** Accepts the forms of other schedulers too, and returns the normalized expression. `explicitZone` is the trigger's own. */
export function parseCronInput(
  expression: string,
  explicitZone: string | undefined,
  getHashKey: () => string,
): Omit<RewrittenCron, "defaultZone"> {
  try {
    const { cron, every, timeZone, defaultZone } = rewriteCron(expression, getHashKey);
    const namedZone = timeZone === undefined ? undefined : validateTimeZone(timeZone, ["cron"]);
    if (namedZone && explicitZone && namedZone !== explicitZone)
      throw new CronSyntaxError(`it names the zone ${namedZone}, but timeZone is ${explicitZone}. Remove one of them`);
    const text = every === undefined ? compilePattern(cron as string).text : undefined;
    return { cron: text, every, timeZone: namedZone ?? explicitZone ?? defaultZone };
  } catch (error) {
    throw error instanceof CronSyntaxError ? createCronError(expression, error.message, ["cron"]) : error;
  }
}

export function createCronError(expression: unknown, reason: string, path: InputPath): CitrineError {
  const text = typeof expression === "string" ? JSON.stringify(expression.slice(0, 120)) : formatValue(expression);
  return new CitrineError("INVALID_CRON", `Invalid cron expression ${text}: ${reason}.`, { path });
}
