// Makes the store match what one source declares. A plan is the same transition on a change set that is discarded.

import { isDeepStrictEqual } from "node:util";
import { forEachSlice, type Resumable, runToCompletion } from "../../common/iteration.ts";
import type { Plan, PlannedChange } from "../../model/info.ts";
import { diffJobFields, diffTriggerFields, isTriggerUnchanged } from "../../model/input/definition-diff.ts";
import type { ParsedDefinitions, ParsedJob } from "../../model/input/definitions.ts";
import { DEFAULT_GROUP, formatKey, toKey } from "../../model/keys.ts";
import { ChangeSet } from "../../store/change-set.ts";
import type { ResumableTransition } from "../../store/speculation.ts";
import type { RecordView } from "../../store/store.ts";
import type { TransitionConfig } from "../config.ts";
import { assertConsistentJobs, declareJobs, isLinkedToOtherJobs } from "../jobs/declare.ts";
import { deleteJob, deleteOrphanedJobs } from "../jobs/delete.ts";
import { setCalendar } from "../triggers/calendars.ts";
import { declareTriggers } from "../triggers/declare.ts";
import { unscheduleTriggers } from "../triggers/remove.ts";
import { getSourceRevision } from "./source-revision.ts";

/** Fewer changes than this take about 20 ms. */
const MIN_RESUMABLE_CHANGES = 2000;
const DEFINITIONS_PER_YIELD = 250;

/** The definitions that differ from the store. All others are stored exactly as they are declared. */
interface Diff {
  readonly changed: ParsedDefinitions;
  readonly droppedJobs: readonly string[];
  readonly droppedTriggers: readonly string[];
}

/** Valid for as long as the source has this `revision`. */
export interface PrecomputedDiff extends Diff {
  readonly revision: number;
}

export interface ApplyArgs {
  readonly definitions: ParsedDefinitions;
  readonly source: string;
  readonly diff?: PrecomputedDiff | undefined;
}

export function applyDefinitions(changeSet: ChangeSet, args: ApplyArgs, config: TransitionConfig): Plan {
  return runToCompletion(applyInSlices(changeSet, args, config, Infinity));
}

export function planDefinitions(view: RecordView, args: ApplyArgs, config: TransitionConfig): Plan {
  return runToCompletion(planInSlices(view, new ChangeSet(view), args, config, Infinity));
}

export function toResumableApply(args: ApplyArgs, config: TransitionConfig): ResumableTransition<Plan> | undefined {
  return hasManyChanges(args)
    ? (changeSet) => applyInSlices(changeSet, args, config, DEFINITIONS_PER_YIELD)
    : undefined;
}

export function toResumablePlan(args: ApplyArgs, config: TransitionConfig): ResumableTransition<Plan> | undefined {
  return hasManyChanges(args)
    ? (view) => planInSlices(view, new ChangeSet(view), args, config, DEFINITIONS_PER_YIELD)
    : undefined;
}

function hasManyChanges({ diff }: ApplyArgs): boolean {
  return diff !== undefined && diff.changed.jobs.length + diff.changed.triggers.length >= MIN_RESUMABLE_CHANGES;
}

function* applyInSlices(
  changeSet: ChangeSet,
  args: ApplyArgs,
  config: TransitionConfig,
  sliceLength: number,
): Resumable<Plan> {
  const after = new ChangeSet(changeSet);
  const plan = yield* planInSlices(changeSet, after, args, config, sliceLength);
  changeSet.moveFrom(after);
  return plan;
}

/** A store that batches reads needs an infinite `sliceLength`: a slice throws if it refers to a job not yet fetched. */
function* planInSlices(
  before: RecordView,
  after: ChangeSet,
  { definitions: all, source, diff }: ApplyArgs,
  config: TransitionConfig,
  sliceLength: number,
): Resumable<Plan> {
  const isDiffValid = diff !== undefined && diff.revision === getSourceRevision(before, source);
  const { changed: declared, droppedJobs, droppedTriggers } = isDiffValid ? diff : computeDiff(before, all, source);
  const droppedCalendars = before
    .getAll("calendars")
    .filter((calendar) => calendar.source === source && !Object.hasOwn(declared.calendars, calendar.id));

  yield* forEachSlice(declared.jobs, sliceLength, (jobs) => declareJobs(after, jobs, { source }));
  for (const [id, calendar] of Object.entries(declared.calendars)) setCalendar(after, id, calendar, config, source);
  const detachedJobs: (string | undefined)[] = [];
  yield* forEachSlice(declared.triggers, sliceLength, (triggers) =>
    declareTriggers(after, triggers, { config, source }, detachedJobs),
  );
  deleteOrphanedJobs(after, detachedJobs);
  unscheduleTriggers(after, droppedTriggers, "dropped", config);

  // A job or calendar that a trigger of another source uses is kept until a later `apply` finds it unused.
  const changes: PlannedChange[] = [];
  for (const id of droppedJobs) {
    const [trigger] = after.find("triggersByJob", id, 1);
    // In a rolling deploy, an older process must not delete the work that a newer one has enqueued.
    const hasFires = after.find("pendingByJob", id, 1).length + after.find("runningByJob", id, 1).length > 0;
    const keptForFires = { action: "keep" as const, details: ["no longer declared, but it has unfinished fires"] };
    changes.push({ kind: "job", ...toKey(id), ...(hasFires && !trigger ? keptForFires : describeDropped(trigger)) });
    if (!trigger && !hasFires) deleteJob(after, id, config);
  }
  const linkedJobs: ParsedJob[] = [];
  yield* forEachSlice(declared.jobs, sliceLength, (jobs) => {
    for (const job of jobs) if (isLinkedToOtherJobs(after, job)) linkedJobs.push(job);
  });
  assertConsistentJobs(after, linkedJobs, (id) => ["jobs", all.jobs.findIndex((job) => job.id === id)]);
  for (const { id } of droppedCalendars) {
    const [trigger] = after.find("triggersByCalendar", id, 1);
    changes.push({ kind: "calendar", group: DEFAULT_GROUP, name: id, ...describeDropped(trigger) });
    if (!trigger) after.delete("calendars", id);
  }
  const plan = yield* buildPlan(before, after, declared, droppedTriggers, changes);
  const unchangedCount = all.jobs.length - declared.jobs.length + all.triggers.length - declared.triggers.length;
  return { ...plan, unchanged: plan.unchanged + unchangedCount };
}

function computeDiff(view: RecordView, all: ParsedDefinitions, source: string): Diff {
  const owned = view.find("triggersBySource", source);
  const triggers = all.triggers.filter((trigger) => {
    const stored = view.get("triggers", trigger.id);
    return stored?.source !== source || !isTriggerUnchanged(stored, trigger);
  });
  return {
    changed: { ...all, triggers },
    droppedTriggers: findUndeclaredIds([...owned, ...view.find("removedBySource", source)], all.triggers),
    droppedJobs: findUndeclaredIds(view.find("jobsBySource", source), all.jobs),
  };
}

function findUndeclaredIds(stored: readonly { id: string }[], declared: readonly { id: string }[]): string[] {
  if (stored.length === 0) return [];
  const ids = new Set(declared.map(({ id }) => id));
  return stored.map(({ id }) => id).filter((id) => !ids.has(id));
}

function describeDropped(trigger: { id: string } | undefined): Pick<PlannedChange, "action" | "details"> {
  if (!trigger) return { action: "remove", details: [] };
  return { action: "keep", details: [`no longer declared, but trigger ${formatKey(trigger.id)} uses it`] };
}

function* buildPlan(
  before: RecordView,
  after: RecordView,
  declared: ParsedDefinitions,
  droppedTriggers: readonly string[],
  droppedOthers: readonly PlannedChange[],
): Resumable<Plan> {
  const changes: PlannedChange[] = [];
  let unchanged = 0;
  const getNextFireTime = (view: RecordView, id: string): number | undefined => view.get("triggers", id)?.nextFireTime;
  const addTriggerChange = (id: string, action: PlannedChange["action"], details: string[] = []): void => {
    const [from, to] = [before, after]
      .map((view) => getNextFireTime(view, id))
      .map((at) => (at === undefined ? at : new Date(at)));
    changes.push({ kind: "trigger", ...toKey(id), action, details, before: from, after: to });
  };

  const calendarTriggerIds = new Set<string>();
  for (const [name, calendar] of Object.entries(declared.calendars)) {
    const stored = before.get("calendars", name);
    if (isDeepStrictEqual(stored?.calendar, calendar)) {
      unchanged++;
      continue;
    }
    changes.push({ kind: "calendar", group: DEFAULT_GROUP, name, action: stored ? "change" : "add", details: [] });
    for (const { id } of before.find("triggersByCalendar", name)) calendarTriggerIds.add(id);
  }
  for (const [index, { id, definition }] of declared.jobs.entries()) {
    if (index % DEFINITIONS_PER_YIELD === 0) yield;
    const stored = before.get("jobs", id);
    const details = stored ? diffJobFields(stored.definition, definition) : [];
    if (stored && details.length === 0) unchanged++;
    else changes.push({ kind: "job", ...toKey(id), action: stored ? "change" : "add", details });
  }
  for (const [index, trigger] of declared.triggers.entries()) {
    if (index % DEFINITIONS_PER_YIELD === 0) yield;
    const { id } = trigger;
    const stored = before.get("triggers", id);
    const isFinished = before.get("finishedTriggers", id) && !after.get("triggers", id);
    const removed = stored ? undefined : before.get("removed", id);
    const details = stored ? diffTriggerFields(stored, trigger) : [];
    const staysRemoved =
      removed && after.get("removed", id)?.generation === removed.generation && !after.get("triggers", id);
    calendarTriggerIds.delete(id);
    if (!stored && !staysRemoved && !isFinished) addTriggerChange(id, "add");
    else if (details.length > 0) addTriggerChange(id, "change", details);
    else if (getNextFireTime(before, id) !== getNextFireTime(after, id)) addTriggerChange(id, "move");
    else if ((removed?.droppedFrom ?? removed?.reason) === "unscheduled")
      addTriggerChange(id, "keep", ["it was removed, and stays so until it is restored"]);
    else unchanged++;
  }
  for (const id of droppedTriggers) {
    calendarTriggerIds.delete(id);
    addTriggerChange(id, "remove");
  }
  for (const id of calendarTriggerIds)
    if (getNextFireTime(before, id) !== getNextFireTime(after, id)) addTriggerChange(id, "move");
  return { changes: changes.concat(droppedOthers), unchanged };
}
