import { CitrineError } from "../../../lib/common/errors.ts";
import { splitCron } from "../../../lib/time/cron/dialect.ts";
import { describeOffsetChange, describeSchedule } from "../../../lib/time/schedule/describe.ts";
import { computeStartTime } from "../../../lib/time/schedule/occurrences.ts";
import { parseSchedule, type Schedule, type ScheduleInput } from "../../../lib/time/schedule/schedule.ts";
import { Timeline } from "../../../lib/time/schedule/timeline.ts";
import { formatInstant, parseInstant } from "../../../lib/time/zone/instant.ts";
import { getHostTimeZone, validateTimeZone } from "../../../lib/time/zone/zone.ts";
import { formatRelativeTime } from "../../output/format.ts";
import { printLines, toJsonLine } from "../../output/output.ts";

interface NextOptions {
  timeZone?: string;
  from?: string;
  key?: string;
  count: number;
  json?: boolean;
}

export default async function showNextTimes([expression = "", ...rest]: string[], options: NextOptions): Promise<void> {
  if (rest.length > 0) {
    const remedy = 'Quote it, or the shell expands each * to file names: citrine next "0 2 * * *"';
    throw new CitrineError(
      "INVALID_ARGUMENT",
      `The expression must be one argument; received ${rest.length + 1}. ${remedy}`,
    );
  }
  const timeZone = options.timeZone === undefined ? undefined : validateTimeZone(options.timeZone);
  const input = { ...parseExpression(expression), timeZone };
  const schedule = parseSchedule(input, timeZone ?? getHostTimeZone(), () => options.key ?? "");
  const zone = schedule.timeZone;
  const now = Date.now();
  const from = options.from === undefined ? now : parseInstant(options.from, zone, ["--from"]);
  const meaning = describeSchedule(schedule);

  function* formatLines(): Generator<string> {
    if (!options.json) yield `${meaning}\nRead as ${describeSyntax(expression, schedule)}.\n`;
    let printedCount = 0;
    for (const { time, note } of iterateOccurrences(schedule, from)) {
      yield options.json
        ? toJsonLine({ at: new Date(time), meaning, note })
        : `  ${formatInstant(time, zone)}  ${formatRelativeTime(time, now).padEnd(8)}  ${note ?? ""}`.trimEnd();
      if (++printedCount === options.count) return;
    }
    if (!options.json) yield printedCount === 0 ? "  It has no future fire time." : "  It has no later fire time.";
  }
  await printLines(formatLines());
}

/** Besides cron, accepts a recurrence rule, or a duration after the name of its field as in a config. */
function parseExpression(expression: string): ScheduleInput {
  const [, field, duration] = /^\s*(every|fixedDelay)(?::\s*|\s+)(.*)$/.exec(expression) ?? [];
  if (field) return { [field]: duration };
  return /\bFREQ=|^\s*(?:RRULE|DTSTART)[:;]/i.test(expression) ? { rrule: expression } : { cron: expression };
}

function describeSyntax(expression: string, { cron, rrule, fixedDelay }: Schedule): string {
  if (rrule !== undefined) return "an RFC 5545 recurrence rule";
  if (fixedDelay !== undefined) return "fixedDelay, with runs that take no time";
  if (cron === undefined) return "every, a fixed interval from the start";
  const { dialect, hasSeconds } = splitCron(cron);
  const syntax =
    dialect === "quartz"
      ? "Quartz cron, with seconds first and Sunday as 1"
      : `Unix cron${hasSeconds ? " with seconds first" : ""}, where Sunday is 0 or 7`;
  const isRewritten = cron.toUpperCase() !== expression.trim().toUpperCase().replaceAll(/\s+/g, " ");
  const hashHint = /(?:^|[\s,])H\b/i.test(expression) ? ". H depends on the trigger's name, which --key sets" : "";
  return isRewritten ? `"${cron}" in ${syntax}${hashHint}` : syntax;
}

function* iterateOccurrences(schedule: Schedule, from: number): Generator<{ time: number; note: string | undefined }> {
  const timeline = new Timeline(schedule, { startTime: computeStartTime(schedule, from) }, undefined);
  let previous = from;
  for (let time = timeline.findFirst(from); time !== undefined; time = timeline.findFirst(time + 1)) {
    yield { time, note: describeOffsetChange(schedule, previous, time) };
    previous = time;
  }
}
