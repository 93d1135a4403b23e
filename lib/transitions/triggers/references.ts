import { CitrineError } from "../../common/errors.ts";
import type { ParsedTrigger } from "../../model/input/definitions.ts";
import { formatKey } from "../../model/keys.ts";
import type { JobRecord, TriggerDefinition } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { assertLimitKeys } from "../blocking/limits.ts";
import { assertFireable } from "../lookups.ts";

/** The jobs and calendars that a batch of triggers refers to, and that exist. */
export interface References {
  readonly jobs: ReadonlyMap<string, JobRecord | undefined>;
  readonly calendars: ReadonlySet<string>;
  /** A trigger refers to a job or calendar that does not exist. */
  readonly isIncomplete: boolean;
}

export function loadReferences(
  changeSet: ChangeSet,
  triggers: readonly Pick<ParsedTrigger, "definition">[],
): References {
  const references = {
    jobs: new Map<string, JobRecord | undefined>(),
    calendars: new Set<string>(),
    isIncomplete: false,
  };
  for (const {
    definition: { job, calendar },
  } of triggers) {
    if (job !== undefined) references.jobs.set(job, changeSet.get("jobs", job));
    if (calendar === undefined) continue;
    if (changeSet.get("calendars", calendar)) references.calendars.add(calendar);
    else references.isIncomplete = true;
  }
  references.isIncomplete ||= references.jobs.values().some((job) => !job);
  return references;
}

/** Throws if the trigger's job or calendar does not exist, the job cannot be fired, or its data lacks a limit's key. */
export function resolveHandler(
  references: References,
  id: string,
  { job, handler, calendar, data }: TriggerDefinition,
): string {
  if (calendar !== undefined && !references.calendars.has(calendar))
    throw createReferenceError(id, `the calendar "${calendar}"`);
  if (job === undefined) return handler as string;
  const record = references.jobs.get(job);
  if (!record) throw createReferenceError(id, `the job ${formatKey(job)}`);
  assertFireable(record);
  assertLimitKeys(record, data);
  return record.definition.handler;
}

function createReferenceError(id: string, target: string): CitrineError {
  return new CitrineError(
    "NOT_FOUND",
    `Trigger ${formatKey(id)} refers to ${target}, which does not exist. Add it before the trigger.`,
  );
}
