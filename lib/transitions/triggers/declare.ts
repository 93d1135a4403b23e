import { CitrineError } from "../../common/errors.ts";
import { cloneTrigger, compactNewTrigger, getNextGeneration, setNextFireTime } from "../../model/clone.ts";
import {
  changesFireTimes,
  computeDefinitionDigest,
  diffTriggerFields,
  pruneSavedData,
  shouldReactivate,
} from "../../model/input/definition-diff.ts";
import type { ParsedTrigger } from "../../model/input/definitions.ts";
import { formatKey } from "../../model/keys.ts";
import type { RemovedRecord, TriggerRecord } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { computeStartTime, isEndless, isOneShot } from "../../time/schedule/occurrences.ts";
import type { Schedule } from "../../time/schedule/schedule.ts";
import { incrementSourceRevision, incrementSourceRevisions } from "../apply/source-revision.ts";
import { getOwnPauseReason } from "../blocking/block-checker.ts";
import type { TransitionConfig } from "../config.ts";
import { cancelFutureAttempts } from "../fires/cancel.ts";
import { deleteOrphanedJobs } from "../jobs/delete.ts";
import { requireActiveTrigger } from "../lookups.ts";
import { type DeclareOptions, isScheduleExpired, recomputeFireTime, setFirstFireTime } from "./fire-time.ts";
import { loadReferences, type References, resolveHandler } from "./references.ts";
import { saveOrFinishTrigger, toRemovedRecord } from "./save.ts";

/**
 * Returns each trigger's next fire time. Jobs that lose a trigger are added to `detachedJobs` if it is passed, and are
 * otherwise deleted if they are orphaned.
 */
export function declareTriggers(
  changeSet: ChangeSet,
  triggers: readonly ParsedTrigger[],
  options: DeclareOptions,
  detachedJobs?: (string | undefined)[],
): (number | undefined)[] {
  const references = loadReferences(changeSet, triggers);
  // A missing reference throws below. Finishing the reads first lets a store that batches reads fetch them together.
  if (references.isIncomplete) {
    for (const { id } of triggers.filter(mayExist))
      for (const table of ["triggers", "removed", "finishedTriggers"] as const) changeSet.get(table, id);
  }
  const previousJobIds = detachedJobs ?? [];
  const nextFireTimes = triggers.map((declared) => {
    if (!mayExist(declared)) return createTrigger(changeSet, declared, undefined, references, options);
    const active = changeSet.get("triggers", declared.id);
    if (active && active.definition.job !== declared.definition.job) previousJobIds.push(active.definition.job);
    if (active) return updateTrigger(changeSet, active, declared, references, options);
    const removed = changeSet.get("removed", declared.id);
    if (removed) return redeclareRemoved(changeSet, removed, declared, references, options);
    const marker = changeSet.get("finishedTriggers", declared.id);
    // An expired schedule is recorded as `expired`, whether or not it has a marker.
    const isFinished =
      marker &&
      marker.digest === computeDefinitionDigest(declared.definition) &&
      !isScheduleExpired(declared.definition.schedule, changeSet.now, options.config);
    if (isFinished && options.source === undefined) return undefined;
    if (marker) changeSet.delete("finishedTriggers", marker.id);
    if (!isFinished) return createTrigger(changeSet, declared, undefined, references, options);
    // A source keeps the tombstones of its finished triggers.
    const finished = {
      ...declared,
      handler: declared.definition.handler ?? "",
      startTime: changeSet.now,
      timesFired: 0,
      source: options.source,
    };
    changeSet.put("removed", toRemovedRecord(finished, "finished", changeSet.now, options.config));
    incrementSourceRevision(changeSet, options.source);
    return undefined;
  });
  if (!detachedJobs && previousJobIds.length > 0) deleteOrphanedJobs(changeSet, previousJobIds);
  return nextFireTimes;
}

/** A generated name is unique, except that of an endless schedule, which is derived from the definition. */
const mayExist = ({ definition }: ParsedTrigger): boolean => !definition.unnamed || isEndless(definition.schedule);

export function rescheduleTrigger(
  changeSet: ChangeSet,
  id: string,
  schedule: Schedule,
  config: TransitionConfig,
): number | undefined {
  const trigger = requireActiveTrigger(changeSet, id);
  const declared = { id, priority: trigger.priority, definition: { ...trigger.definition, schedule } };
  return updateTrigger(changeSet, trigger, declared, loadReferences(changeSet, [declared]), { config });
}

/** Unless its definition has changed, a finished trigger stays finished and a dropped one returns to its former state. */
function redeclareRemoved(
  changeSet: ChangeSet,
  removed: RemovedRecord,
  declared: ParsedTrigger,
  references: References,
  options: DeclareOptions,
): number | undefined {
  const state = removed.droppedFrom ?? removed.reason;
  const keepsState =
    state === "active" || state === "finished" || (state === "unscheduled" && options.source !== undefined);
  if (!keepsState || shouldReactivate(removed.definition, declared.definition)) {
    cancelReplacedFires(changeSet, removed, declared);
    return createTrigger(changeSet, declared, removed, references, options);
  }
  const source = options.source ?? removed.source;
  if (state === removed.reason && source === removed.source && diffTriggerFields(removed, declared).length === 0)
    return undefined;
  incrementSourceRevisions(changeSet, source, removed.source);
  const trigger = cloneTrigger(removed, { ...declared, source });
  if (state !== "active") {
    changeSet.put("removed", toRemovedRecord(trigger, state, removed.removedAt, options.config));
    return undefined;
  }
  trigger.handler = resolveHandler(references, declared.id, declared.definition);
  trigger.blockedBy = getOwnPauseReason(trigger);
  setNextFireTime(trigger, removed.nextFireTime);
  if ((trigger.dueAt ?? Infinity) < changeSet.now) trigger.delayReason = "removed";
  changeSet.delete("removed", declared.id);
  changeSet.put("triggers", trigger);
  changeSet.addEvent({ event: "scheduled", trigger: declared.id, job: declared.definition.job });
  return trigger.nextFireTime;
}

/** A one-shot represents a single task, so the retry of its old definition must not run after its replacement. */
function cancelReplacedFires(changeSet: ChangeSet, old: TriggerRecord, declared: ParsedTrigger): void {
  if (!isOneShot(old.definition.schedule) || !shouldReactivate(old.definition, declared.definition)) return;
  for (const fire of changeSet.find("firesByTrigger", old.id)) {
    if (fire.cause === undefined) cancelFutureAttempts(changeSet, fire, "Its trigger was replaced.");
  }
}

function createTrigger(
  changeSet: ChangeSet,
  { id, definition, priority }: ParsedTrigger,
  removed: RemovedRecord | undefined,
  references: References,
  options: DeclareOptions,
): number | undefined {
  const handler = resolveHandler(references, id, definition);
  const startTime = computeStartTime(definition.schedule, changeSet.now);
  const trigger = cloneTrigger({ id, handler, priority, definition, startTime, timesFired: 0 });
  trigger.source = options.source ?? removed?.source;
  incrementSourceRevisions(changeSet, trigger.source, removed?.source);
  if (removed) {
    changeSet.delete("removed", id);
    trigger.generation = getNextGeneration(removed);
  }
  changeSet.addEvent({ event: "scheduled", trigger: id, job: definition.job });
  setFirstFireTime(changeSet, trigger, options);
  saveOrFinishTrigger(changeSet, compactNewTrigger(trigger), options.config);
  return trigger.nextFireTime;
}

function updateTrigger(
  changeSet: ChangeSet,
  active: TriggerRecord,
  declared: ParsedTrigger,
  references: References,
  options: DeclareOptions,
): number | undefined {
  const { id, definition, priority } = declared;
  if (options.replace === false) {
    throw new CitrineError("ALREADY_EXISTS", `Trigger ${formatKey(id)} already exists and options.replace is false.`);
  }
  const source = options.source ?? active.source;
  const isChanged = diffTriggerFields(active, declared).length > 0;
  if (!isChanged && source === active.source) return active.nextFireTime;
  const trigger = cloneTrigger(active);
  trigger.source = source;
  incrementSourceRevisions(changeSet, source, active.source);
  if (isChanged) {
    trigger.definition = definition;
    trigger.priority = priority;
    trigger.handler = resolveHandler(references, id, definition);
    trigger.blockedBy = getOwnPauseReason(trigger);
    trigger.saved = pruneSavedData(active.saved, active.definition.data, definition.data);
    if (changesFireTimes(active.definition, definition)) recomputeFireTime(changeSet, trigger, active, options);
    else setNextFireTime(trigger, active.nextFireTime);
    changeSet.addEvent({ event: "scheduled", trigger: id, job: definition.job });
  }
  saveOrFinishTrigger(changeSet, trigger, options.config);
  return trigger.nextFireTime;
}
