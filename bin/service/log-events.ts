import { getErrorMessage } from "../../lib/common/errors.ts";
import { pluralize } from "../../lib/common/format.ts";
import type { Logger } from "../../lib/common/logger.ts";
import type { Outcome } from "../../lib/model/records.ts";
import type { Scheduler } from "../../lib/scheduler.ts";
import { formatElapsed, formatName } from "../output/format.ts";

const OUTCOME_PHRASES: Record<Exclude<Outcome, "skipped">, string> = {
  succeeded: "succeeded in",
  failed: "failed after",
  "timed-out": "timed out after",
  interrupted: "was interrupted after",
};

const OPERATOR_EVENTS = {
  paused: "was paused",
  resumed: "was resumed",
  unscheduled: "was removed",
  finished: "has finished its schedule",
} as const;

/** Drops the runner's own line for a failed run, which lacks the `trigger` and `outcome` that `logEvents` logs. */
export function omitRunFailures(logger: Logger): Logger {
  const forward =
    (level: keyof Logger): Logger["info"] =>
    (fields, message) => {
      if ("trigger" in fields || !message.startsWith("A run failed")) logger[level](fields, message);
    };
  return { debug: forward("debug"), info: forward("info"), warn: forward("warn"), error: forward("error") };
}

/** Logs every completed attempt, every skipped occurrence and every operator action. */
export function logEvents(scheduler: Scheduler): void {
  const { logger } = scheduler;
  scheduler.on("fired", ({ fire: { trigger, id, attempt } }) => {
    logger.debug({ trigger, fire: id, attempt }, `${formatName(trigger)} started`);
  });
  scheduler.on("completed", ({ fire, outcome, duration, error, result, willRetry }) => {
    if (outcome === "skipped") return;
    const { trigger, id, attempt } = fire;
    const fields = { trigger, fire: id, outcome, duration, attempt };
    const summary = `${formatName(trigger)} ${OUTCOME_PHRASES[outcome]} ${formatElapsed(duration)}`;
    // Only a command's result has its secrets redacted.
    if (outcome === "succeeded")
      logger.info(fields, fire.options?.command && result ? `${summary}: ${result}` : summary);
    else if (willRetry) logger.warn(fields, `${summary}, and will be retried: ${getErrorMessage(error)}`);
    else logger.error(fields, `${summary}: ${getErrorMessage(error)}`);
  });
  scheduler.on("skipped", ({ trigger, reason, count, scheduledAt, message }) => {
    const phrase = count === 0 ? "cannot run" : `skipped ${pluralize(count, "occurrence")}`;
    const summary = `${formatName(trigger)} ${phrase} (${reason})${message ? `: ${message}` : ""}`;
    logger.warn({ trigger, outcome: "skipped", reason, scheduledAt }, summary);
  });
  for (const [event, summary] of Object.entries(OPERATOR_EVENTS)) {
    scheduler.on(event as keyof typeof OPERATOR_EVENTS, ({ trigger }) =>
      logger.info({ trigger }, `${formatName(trigger)} ${summary}`),
    );
  }
}
