// Describes why a job failed, missed an occurrence or is overdue.
import { formatBlockReason } from "../../model/block-reason.ts";
import { fromJsonText, type JsonText } from "../../model/json.ts";
import type { IncidentCause, MonitorRecord } from "../../model/monitor-records.ts";
import type { HistoryRecord, JobRecord } from "../../model/records.ts";
import { MAX_MATCH_LENGTH } from "../../secrets/encodings.ts";
import type { RecordView } from "../../store/store.ts";
import { formatDuration } from "../../time/zone/duration.ts";

export const MAX_OUTPUT_LENGTH = 4000;
/** The fields of `fire.note` that hold output. The built-in handlers set all but the first. */
const OUTPUT_FIELDS = ["output", "body", "stdout", "stderr"];
/** How many of a job's records are read to explain why it is overdue. */
const MAX_INSPECTED_RECORDS = 20;

const formatUtcTime = (time: number): string => new Date(time).toISOString().replace(/\.\d+Z$/, "Z");

/** The margin keeps the beginning of a secret that ends inside the tail, which is redacted on delivery. */
export const trimOutput = (output: string): string => output.slice(-MAX_OUTPUT_LENGTH - MAX_MATCH_LENGTH);

function getOutput(detail: JsonText | undefined): string | undefined {
  const fields = (fromJsonText(detail) ?? {}) as Record<string, unknown>;
  const parts = OUTPUT_FIELDS.map((field) => fields[field]).filter((part) => typeof part === "string");
  const output = parts.map((part) => part.trimEnd()).join("\n");
  return trimOutput(output) || undefined;
}

export function describeFailure({ error, outcome, detail, fire, scheduledAt }: HistoryRecord): IncidentCause {
  return { error: error ?? outcome, output: getOutput(detail), fire, scheduledAt };
}

export function describeMiss({ scheduledAt, until, count = 1, more, reason, message }: HistoryRecord): IncidentCause {
  const occurrences =
    until === undefined
      ? `The run at ${formatUtcTime(scheduledAt)}`
      : `${more ? "At least " : ""}${count} runs from ${formatUtcTime(scheduledAt)} to ${formatUtcTime(until)}`;
  const explanation =
    message ?? (reason === "misfire" ? "No scheduler was running, or none had a free slot." : undefined);
  return { error: `${occurrences} did not start (${reason}).${explanation ? ` ${explanation}` : ""}`, scheduledAt };
}

export function describeOverdue(view: RecordView, monitor: MonitorRecord, job: JobRecord): IncidentCause {
  const { lastSuccessAt, failed, missed } = monitor;
  const lastSuccess = lastSuccessAt === undefined ? "" : `; the last was at ${formatUtcTime(lastSuccessAt)}`;
  const summary = `No success within ${formatDuration(job.definition.expectSuccessWithin ?? 0)}${lastSuccess}.`;
  const [oldestRunningFire] = view
    .find("runningByJob", job.id, MAX_INSPECTED_RECORDS)
    .sort((a, b) => (a.startedAt as number) - (b.startedAt as number));
  if (oldestRunningFire) {
    const error = `${summary} The run that started at ${formatUtcTime(oldestRunningFire.startedAt as number)} has not ended.`;
    return { error, fire: oldestRunningFire.id, scheduledAt: oldestRunningFire.scheduledAt };
  }
  const waitingRecords = [
    ...view.find("pendingByJob", job.id, MAX_INSPECTED_RECORDS),
    ...view.find("triggersByJob", job.id, MAX_INSPECTED_RECORDS),
  ];
  const blockedBy = waitingRecords.find((record) => record.blockedBy)?.blockedBy;
  if (job.paused) return { error: `${summary} The job is paused.` };
  if (blockedBy) return { error: `${summary} It is blocked: ${formatBlockReason(blockedBy)}.` };
  if (failed && monitor.recoverAt === undefined)
    return { ...failed.cause, error: `${summary} The last run failed: ${failed.cause.error}` };
  const dueAt = Math.min(...waitingRecords.map((record) => record.dueAt ?? Infinity));
  if (dueAt < view.now) return { error: `${summary} The run due at ${formatUtcTime(dueAt)} has not started.` };
  const nextRun = dueAt === Infinity ? "No run is scheduled." : `The next run is due at ${formatUtcTime(dueAt)}.`;
  return { error: `${summary} ${missed?.cause.error ?? nextRun}` };
}
