// Decides why a trigger or fire cannot start. The claim, trigger states and `explain` all ask here.
import type { BlockReason } from "../../model/block-reason.ts";
import { toBlockId } from "../../model/block-reason.ts";
import type { TriggerState } from "../../model/info.ts";
import { type GroupMatcher, getGroup, matchesGroup } from "../../model/keys.ts";
import type { JobRecord, PauseRecord, RemovedRecord, TriggerRecord } from "../../model/records.ts";
import { hasTrigger } from "../../model/tables.ts";
import { getJob, getPolicy } from "../lookups.ts";
import { countUsage, type LimitView } from "./limit-usage.ts";
import { type Blockable, getLimits, isLimitReason, isTrigger, type Limit } from "./limits.ts";

export const SCHEDULE_ERROR: BlockReason = { kind: "schedule-error", key: "" };

export const toPauseId = (of: PauseRecord["of"], groups: GroupMatcher): string => `${of} ${JSON.stringify(groups)}`;

/** A trigger that is paused by name stays blocked, due or not, until it is resumed. */
export function getOwnPauseReason({ id, paused }: Pick<TriggerRecord, "id" | "paused">): BlockReason | undefined {
  return paused && { kind: "trigger-paused", key: id };
}

/** Caches the pauses and the usage of limits, so create one for each transaction. */
export class BlockChecker {
  readonly #view: LimitView;
  readonly #patternPauses: readonly PauseRecord[];
  readonly #hasGroupPauses: boolean;
  readonly #usageByLimit = new Map<string, number>();

  constructor(view: LimitView) {
    this.#view = view;
    this.#patternPauses = view.find("pausesByMatcherType", "pattern");
    this.#hasGroupPauses = view.find("pausesByMatcherType", "exact", 1).length + this.#patternPauses.length > 0;
  }

  /** Returns the pause of the job, or of a group that contains the trigger or its job. */
  getInheritedPauseReason(triggerId: string, job: JobRecord | undefined): BlockReason | undefined {
    if (job?.paused) return { kind: "job-paused", key: job.id };
    if (!this.#hasGroupPauses) return undefined;
    // A trigger without a job is in the job group of its own name.
    const pause = this.#findGroupPause("triggers", triggerId) ?? this.#findGroupPause("jobs", job?.id ?? triggerId);
    return pause && { kind: "group-paused", key: pause.id };
  }

  /** Returns why a trigger or a pending fire could not start if it were due now. */
  getBlockReason(record: Blockable): BlockReason | undefined {
    const job = getJob(this.#view, isTrigger(record) ? record.definition : record);
    const prerequisite = this.getPrerequisiteReason(record, job);
    if (prerequisite) return prerequisite;
    if (isTrigger(record) && record.handler === "")
      return { kind: "job-missing", key: record.definition.job as string };
    if (record.blockedBy?.kind === "schedule-error") return record.blockedBy;
    return getLimits(record, job).find((limit) => this.#getUsage(limit) >= limit.max)?.reason;
  }

  /** Returns the pause or the dependency that applies before any limit does. */
  getPrerequisiteReason(record: Blockable, job: JobRecord | undefined): BlockReason | undefined {
    if (isTrigger(record)) return getOwnPauseReason(record) ?? this.getInheritedPauseReason(record.id, job);
    if (record.workflow?.unresolvedCount) return { kind: "dependency", key: record.id };
    // A manual fire or a backfill ignores pauses, but its retries do not.
    const isRequested = record.cause === "manual" || record.cause === "backfill";
    if (isRequested && record.attempt === 1 + (record.recoveries ?? 0)) return undefined;
    const trigger = hasTrigger(record) ? this.#view.get("triggers", record.trigger) : undefined;
    return (trigger && getOwnPauseReason(trigger)) ?? this.getInheritedPauseReason(record.trigger, job);
  }

  #getUsage(limit: Limit): number {
    return this.#usageByLimit.getOrInsertComputed(toBlockId(limit.reason), () => countUsage(this.#view, limit));
  }

  /** A state is derived and never stored, so it cannot become stale. */
  getTriggerState(trigger: TriggerRecord | RemovedRecord): TriggerState {
    if ("reason" in trigger) return trigger.reason === "finished" ? "finished" : "removed";
    const reason = this.getBlockReason(trigger);
    if (reason?.kind === "trigger-paused" || reason?.kind === "job-paused" || reason?.kind === "group-paused")
      return "paused";
    if (!reason || !isLimitReason(reason)) return "waiting";
    const { definition } = trigger;
    return getPolicy(getJob(this.#view, definition), definition)?.overlap === "replace" ? "waiting" : "blocked";
  }

  #findGroupPause(of: PauseRecord["of"], id: string): PauseRecord | undefined {
    const group = getGroup(id);
    return (
      this.#view.get("pauses", toPauseId(of, group)) ??
      this.#patternPauses.find((pause) => pause.of === of && matchesGroup(pause.groups, group))
    );
  }
}
