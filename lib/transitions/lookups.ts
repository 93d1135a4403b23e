import { CitrineError, type InputPath } from "../common/errors.ts";
import { formatKey } from "../model/keys.ts";
import type {
  FinishedFireRecord,
  FireRecord,
  FireState,
  JobRecord,
  RunPolicy,
  TriggerDefinition,
  TriggerRecord,
} from "../model/records.ts";
import type { RecordView } from "../store/store.ts";
import type { Calendar } from "../time/calendar/calendar.ts";

export function getJob(
  view: Pick<RecordView, "get">,
  { job }: { readonly job?: string | undefined },
): JobRecord | undefined {
  return job === undefined ? undefined : view.get("jobs", job);
}

export function getCalendar(view: RecordView, { calendar }: TriggerDefinition): Calendar | undefined {
  return calendar === undefined ? undefined : view.get("calendars", calendar)?.calendar;
}

/** `triggerOrFire` is a trigger's definition or a fire, which has a policy only if it has no job. */
export function getPolicy(
  job: JobRecord | undefined,
  triggerOrFire: { readonly policy?: RunPolicy },
): RunPolicy | undefined {
  return job ? job.definition.policy : triggerOrFire.policy;
}

/** Finds a fire in any state. */
export function findFire(view: RecordView, id: string): FireRecord | FinishedFireRecord | undefined {
  const [unfinished, failed, completed] = [
    view.get("fires", id),
    view.get("failedFires", id),
    view.get("completedFires", id),
  ];
  // An id recurs if a trigger is forgotten and scheduled again for the same time.
  const finished = failed && completed && completed.finishedAt >= failed.finishedAt ? completed : (failed ?? completed);
  return unfinished ?? finished ?? view.get("cancelledDependants", id);
}

/** The table that lists the fires of `state`. */
export function getFireTable(state: FireState | undefined): "fires" | "failedFires" | "completedFires" {
  return state === "failed"
    ? "failedFires"
    : state === "succeeded" || state === "cancelled"
      ? "completedFires"
      : "fires";
}

/** The tables that contain `fire`. A cancelled dependant is in two, and stays longer in the second. */
export function getFireTables(
  view: RecordView,
  fire: FireRecord | FinishedFireRecord,
): (ReturnType<typeof getFireTable> | "cancelledDependants")[] {
  const table = getFireTable("state" in fire ? fire.state : undefined);
  if (table !== "completedFires" || !fire.workflow?.dependencyCount) return [table];
  return ([table, "cancelledDependants"] as const).filter((each) => view.get(each, fire.id));
}

export function requireJob(view: RecordView, id: string): JobRecord {
  const job = view.get("jobs", id);
  if (job) return job;
  throw new CitrineError("NOT_FOUND", `There is no job ${formatKey(id)}. Check the name, or add the job first.`);
}

/** A job of one of Citrine's own handlers, such as an ASAP launch, may state in its options why it cannot be fired. */
export function assertFireable({ definition: { handler, options } }: JobRecord, path?: InputPath): void {
  const reason = handler.startsWith("citrine.") && JSON.parse(options ?? "null")?.fireError;
  if (reason) throw new CitrineError("CONFLICT", reason, { path });
}

export function requireActiveTrigger(view: RecordView, id: string): TriggerRecord {
  const trigger = view.get("triggers", id);
  if (trigger) return trigger;
  const removed = view.get("removed", id);
  if (!removed) throw createTriggerNotFoundError(id);
  const status = removed.reason === "finished" ? "has finished" : "was removed";
  throw new CitrineError("NOT_FOUND", `Trigger ${formatKey(id)} ${status}. Restore it first.`);
}

export function requireTrigger(view: RecordView, id: string): TriggerRecord {
  const trigger = view.get("triggers", id) ?? view.get("removed", id);
  if (trigger) return trigger;
  throw createTriggerNotFoundError(id);
}

export function createTriggerNotFoundError(id: string): CitrineError {
  return new CitrineError("NOT_FOUND", `There is no trigger ${formatKey(id)}. Check its name and group.`);
}

/** Removes duplicates and undefined values. */
export function getDistinct(values: readonly (string | undefined)[]): string[] {
  return [...new Set(values)].filter((value) => value !== undefined);
}
