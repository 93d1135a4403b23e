// Decides what happens to each due record in a claim: it starts, is blocked, or is skipped. Misfires, pauses and limits
// are resolved in the same transaction, so there is no intermediate state to recover from.
import { getErrorMessage } from "../../common/errors.ts";
import { type BlockReason, isSameBlockReason } from "../../model/block-reason.ts";
import { cloneFire, cloneTrigger, type MutableFire, type MutableTrigger } from "../../model/clone.ts";
import { pruneSavedData } from "../../model/input/definition-diff.ts";
import { type JsonText, mergeJson } from "../../model/json.ts";
import type { FireRecord, JobRecord, Overlap, RunPolicy, TriggerRecord } from "../../model/records.ts";
import { hasTrigger } from "../../model/tables.ts";
import type { StepRecord, UpstreamResultRecord } from "../../model/workflow-records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import type { DueQueue } from "../../store/store.ts";
import { blockRecord } from "../blocking/block.ts";
import { BlockChecker, SCHEDULE_ERROR } from "../blocking/block-checker.ts";
import type { LimitTracker } from "../blocking/limit-tracker.ts";
import { findRunningFires } from "../blocking/limit-usage.ts";
import { type Blockable, containsLimit, getLimits, isTrigger, type Limit } from "../blocking/limits.ts";
import type { TransitionConfig } from "../config.ts";
import { createSingleSpan, MAX_COUNTED_OCCURRENCES, recordSkippedSpan, recordWaitStart } from "../history.ts";
import { deleteOrphanedJobs } from "../jobs/delete.ts";
import { getCalendar, getJob, getPolicy } from "../lookups.ts";
import { enqueuePing } from "../monitoring/pings.ts";
import { advanceTrigger, type Occurrence } from "../triggers/advance.ts";
import { deferUntilDelayEnds } from "../triggers/fixed-delay.ts";
import { saveOrFinishTrigger } from "../triggers/save.ts";
import { loadUpstreamResults } from "../workflows/dependencies.ts";
import { abortFires } from "./abort.ts";
import { cancelPendingFire } from "./cancel.ts";
import { mustRunAlone } from "./complete.ts";
import { createTriggerFire } from "./create.ts";
import type { RecordTaker, TakeResult } from "./fair-share.ts";
import { canPrefetch, computePrefetchCapacity, hasOnlyJobLimit, type PrefetchRequest } from "./prefetch.ts";

/** Some of this process's slots, which only certain jobs draw from. Unlike a `Limit`, it does not bind other nodes. */
export interface SlotPool {
  readonly id: unknown;
  readonly available: number;
}

export interface ClaimOptions extends PrefetchRequest {
  readonly node: string;
  /** How many fires may start. */
  readonly slots: number;
  /** Whether this process is running a fire that has a limit. */
  readonly hasLimitedAttempts: boolean;
  readonly config: TransitionConfig;
  /** Returns the pools that must each have a free slot for a fire of this job to start. */
  getSlotPools(handler: string, job: string | undefined, getOptions: () => JsonText | undefined): readonly SlotPool[];
}

/** Everything that an attempt needs. */
export interface ClaimedFire {
  readonly fire: FireRecord;
  /** When it should have started. */
  readonly dueAt: number;
  readonly policy: RunPolicy | undefined;
  /** It counts against a limit on running fires. */
  readonly isLimited: boolean;
  /** It may be claimed ahead of a free slot. */
  readonly canPrefetch: boolean;
  /** Its end may make other fires due. */
  readonly hasSuccessors: boolean;
  readonly options: JsonText | undefined;
  readonly data: JsonText | undefined;
  /** What earlier runs of its job or trigger saved. */
  readonly saved: JsonText | undefined;
  readonly upstreams: readonly UpstreamResultRecord[] | undefined;
  readonly steps: readonly StepRecord[] | undefined;
  /** The monotonic time at which the worker learned of the claim. The worker sets it. */
  receivedAtMs: number;
}

/** Counting missed occurrences takes time, so one claim counts at most this many, and then few for each trigger. */
const OCCURRENCE_COUNT_BUDGET = 2_000_000;
const MIN_COUNTED_OCCURRENCES = 1000;
const OVERLAP_MESSAGE = "The previous run had not ended.";
/** How many of a trigger's fires are searched for a pending retry. */
const RETRY_SEARCH_LIMIT = 100;

export class ClaimBatch implements RecordTaker {
  freeSlots: number;
  examinesWithoutSlot: boolean;
  readonly #changeSet: ChangeSet;
  readonly #tracker: LimitTracker;
  readonly #options: ClaimOptions;
  readonly #claimed: ClaimedFire[] = [];
  readonly #prefetched: ClaimedFire[] = [];
  readonly #nonDurableJobIds: string[] = [];
  readonly #usedByPool = new Map<unknown, number>();
  #isPrefetching = false;
  #blockChecker: BlockChecker | undefined;
  #countBudget = OCCURRENCE_COUNT_BUDGET;

  constructor(changeSet: ChangeSet, tracker: LimitTracker, options: ClaimOptions) {
    this.freeSlots = options.slots;
    this.examinesWithoutSlot = options.hasLimitedAttempts;
    this.#changeSet = changeSet;
    this.#tracker = tracker;
    this.#options = options;
  }

  hasCapacity({ handler, job }: Pick<DueQueue, "handler" | "job">): boolean {
    return this.#getPools(handler, job).every(({ id, available }) => available > (this.#usedByPool.get(id) ?? 0));
  }

  take(record: Blockable): TakeResult {
    if (this.#changeSet.shouldDefer?.(`claim ${record.id}`)) return "handled";
    // Read again: a result stored by this transaction may have saved data in it, and a replacement may have cancelled it.
    const current = this.#changeSet.get(isTrigger(record) ? "triggers" : "fires", record.id);
    if (current?.dueAt === undefined) return "handled";
    return isTrigger(current) ? this.#takeTrigger(current) : this.#takeFire(current);
  }

  prefetch(record: Blockable): TakeResult {
    const own = isTrigger(record) ? record.definition : record;
    const job = getJob(this.#changeSet, own);
    if (!canPrefetch(record, job, getPolicy(job, own), getLimits(record, job))) return "no-slot";
    this.#isPrefetching = true;
    return this.take(record);
  }

  /** Returns how many fires like `record` this claim may prefetch behind those that fill `limit`. */
  getPrefetchCapacity(record: Blockable, job: JobRecord | undefined, limit: Limit): number {
    const capacity = job ? computePrefetchCapacity(this.#options, job.id, limit.max) : 0;
    return capacity > 0 && canPrefetch(record, job, job?.definition.policy, getLimits(record, job)) ? capacity : 0;
  }

  findIfStillDue(record: Blockable): Blockable | undefined {
    const trigger = isTrigger(record) ? this.#changeSet.get("triggers", record.id) : undefined;
    return !trigger?.blockedBy && (trigger?.dueAt ?? Infinity) <= this.#changeSet.now ? trigger : undefined;
  }

  /** Whether a record that `limit` had blocked still waits, for a reason that applies to the others that `limit` blocks. */
  isStalled(unblocked: Blockable, limit: Limit): boolean {
    const record = this.#changeSet.get(isTrigger(unblocked) ? "triggers" : "fires", unblocked.id);
    if (record === unblocked) return true;
    if (!record?.blockedBy) return false;
    const limits = getLimits(record, getJob(this.#changeSet, isTrigger(record) ? record.definition : record));
    return limits.some((other) => isSameBlockReason(other.reason, record.blockedBy) && containsLimit(other, limit));
  }

  finish(): { claimed: ClaimedFire[]; prefetched: ClaimedFire[] } {
    deleteOrphanedJobs(this.#changeSet, this.#nonDurableJobIds);
    return { claimed: this.#claimed, prefetched: this.#prefetched };
  }

  #takeTrigger(stored: TriggerRecord): TakeResult {
    const job = getJob(this.#changeSet, stored.definition);
    const prerequisite = this.#getPrerequisiteReason(stored, job);
    if (prerequisite) return this.#block(stored, prerequisite);
    const hasFixedDelay = stored.definition.schedule.fixedDelay !== undefined;
    if (hasFixedDelay && deferUntilDelayEnds(this.#changeSet, stored, this.#options.config)) {
      if (job?.definition.durable === false) this.#nonDurableJobIds.push(job.id);
      return "handled";
    }
    const limits = getLimits(stored, job);
    const overlap = getPolicy(job, stored.definition)?.overlap;
    const fullLimit = this.#findFullLimit(limits);
    if (fullLimit && this.#awaitsPrefetch(stored, job, fullLimit)) return "no-slot";
    // A fire that waits for its retry has not ended either.
    const retries = overlap === "skip" || overlap === "replace" ? this.#findPendingRetries(stored) : undefined;
    const isOverlapping = overlap !== undefined && fullLimit !== undefined && fullLimit === limits[0];
    const action = overlap === "skip" && retries?.length ? "skip" : isOverlapping ? overlap : "allow";
    if (fullLimit && (action === "allow" || action === "wait")) return this.#blockByLimit(stored, fullLimit);
    if (action === "allow" && !this.#canStart(stored, job, limits)) return "no-slot";

    const changeSet = this.#changeSet;
    const trigger = cloneTrigger(stored);
    const occurrence = this.#advance(trigger, stored);
    if (!occurrence) return "handled";
    const { time, missed, reason } = occurrence;
    if (time !== undefined && action === "replace") return this.#blockByLimit(stored, fullLimit as Limit, action);
    recordSkippedSpan(changeSet, trigger, missed, reason);
    if (time !== undefined && action === "skip")
      recordSkippedSpan(changeSet, trigger, createSingleSpan(time), "overlap", OVERLAP_MESSAGE);
    else if (time !== undefined) {
      for (const retry of retries ?? []) cancelPendingFire(changeSet, retry, "overlap", "A newer run replaced it.");
      const fire = createTriggerFire(stored, job, time);
      if (hasFixedDelay) fire.delaysTrigger = true;
      this.#start(fire, job, limits, stored.saved, stored.dueAt as number);
      trigger.previousFireTime = time;
      trigger.timesFired++;
    }
    saveOrFinishTrigger(changeSet, trigger, this.#options.config);
    if (job?.definition.durable === false) this.#nonDurableJobIds.push(job.id);
    return time !== undefined && action === "allow" ? "started" : "handled";
  }

  /** A schedule that throws must not stop the others. Its trigger stays blocked until the next start-up. */
  #advance(trigger: MutableTrigger, stored: TriggerRecord): Occurrence | undefined {
    const changeSet = this.#changeSet;
    const calendar = getCalendar(changeSet, stored.definition);
    const countLimit = Math.max(MIN_COUNTED_OCCURRENCES, Math.min(MAX_COUNTED_OCCURRENCES, this.#countBudget));
    try {
      const occurrence = advanceTrigger(trigger, calendar, changeSet.now, this.#options.config, countLimit);
      this.#countBudget -= Math.min(countLimit, occurrence.missed?.count ?? 0);
      return occurrence;
    } catch (error) {
      recordWaitStart(changeSet, stored, "misfire", `Its fire times cannot be computed: ${getErrorMessage(error)}`);
      blockRecord(changeSet, stored, SCHEDULE_ERROR);
      return undefined;
    }
  }

  #takeFire(fire: FireRecord): TakeResult {
    const changeSet = this.#changeSet;
    const job = getJob(changeSet, fire);
    const prerequisite = this.#getPrerequisiteReason(fire, job);
    if (prerequisite) return this.#block(fire, prerequisite);
    const limits = getLimits(fire, job);
    const fullLimit = this.#findFullLimit(limits);
    if (fullLimit && this.#awaitsPrefetch(fire, job, fullLimit)) return "no-slot";
    if (fullLimit) {
      // Retries, scheduled fires and backfills always wait; `skip` and `replace` apply to the first attempt of the others.
      const usesPolicy =
        fullLimit === limits[0] && fire.attempt === 1 && fire.cause !== undefined && fire.cause !== "backfill";
      const overlap = usesPolicy ? getPolicy(job, fire)?.overlap : "wait";
      if (overlap !== "skip") return this.#blockByLimit(fire, fullLimit, overlap);
      cancelPendingFire(changeSet, fire, "overlap", OVERLAP_MESSAGE);
      return "handled";
    }
    if (!this.#canStart(fire, job, limits)) return "no-slot";
    const trigger = hasTrigger(fire) ? changeSet.get("triggers", fire.trigger) : undefined;
    // The fire's own data, such as that passed to `fireNow`, overrides saved data.
    const saved = trigger && pruneSavedData(trigger.saved, trigger.definition.data, fire.data);
    this.#start(cloneFire(fire), job, limits, saved, fire.dueAt as number);
    return "started";
  }

  #getPrerequisiteReason(record: Blockable, job: JobRecord | undefined): BlockReason | undefined {
    this.#blockChecker ??= new BlockChecker(this.#changeSet);
    return this.#blockChecker.getPrerequisiteReason(record, job);
  }

  #findFullLimit(limits: readonly Limit[]): Limit | undefined {
    return this.#isPrefetching ? undefined : limits.find((limit) => this.#tracker.getState(limit).available <= 0);
  }

  /** Such a record is not blocked, since it can follow the fires with which this claim has filled `limit`. */
  #awaitsPrefetch(record: Blockable, job: JobRecord | undefined, limit: Limit): boolean {
    return this.#tracker.getState(limit).startedCount > 0 && this.getPrefetchCapacity(record, job, limit) > 0;
  }

  #findPendingRetries({ id }: TriggerRecord): FireRecord[] {
    return this.#changeSet
      .find("firesByTrigger", id, RETRY_SEARCH_LIMIT)
      .filter((fire) => fire.node === undefined && fire.cause === undefined);
  }

  #getPools(handler: string, job: string | undefined): readonly SlotPool[] {
    return this.#options.getSlotPools(handler, job, () => getJob(this.#changeSet, { job })?.definition.options);
  }

  #canStart(record: Blockable, job: JobRecord | undefined, limits: readonly Limit[]): boolean {
    const { handler } = record;
    if (!this.#isPrefetching && !(this.freeSlots > 0 && this.hasCapacity({ handler, job: job?.id }))) return false;
    return (
      !hasOnlyJobLimit(job?.definition.policy, limits) || !this.#tracker.isBehindBlocked(record, limits[0] as Limit)
    );
  }

  #block(record: Blockable, reason: BlockReason): TakeResult {
    blockRecord(this.#changeSet, record, reason);
    return "handled";
  }

  #blockByLimit(record: Blockable, limit: Limit, overlap?: Overlap): TakeResult {
    if (overlap === "replace") abortFires(this.#changeSet, findRunningFires(this.#changeSet, limit), "replaced");
    this.#tracker.getState(limit).hasWaiters = true;
    return this.#block(record, limit.reason);
  }

  #start(
    fire: MutableFire,
    job: JobRecord | undefined,
    limits: readonly Limit[],
    triggerSaved: JsonText | undefined,
    dueAt: number,
  ): void {
    const policy = getPolicy(job, fire);
    let isLimited = false;
    for (const limit of limits) {
      this.#tracker.recordStart(limit);
      if (limit.reason.kind === "concurrency-limit") fire.concurrencyKey = limit.reason.key;
      isLimited ||= limit.per === undefined;
    }
    if (policy?.overlap === "replace") this.#tracker.getState(limits[0] as Limit).isReplaceable = true;
    if (!this.#isPrefetching) {
      for (const { id } of this.#getPools(fire.handler, job?.id))
        this.#usedByPool.set(id, (this.#usedByPool.get(id) ?? 0) + 1);
      this.freeSlots = mustRunAlone(fire) ? 0 : this.freeSlots - 1;
    }
    this.examinesWithoutSlot ||= isLimited;

    fire.node = this.#options.node;
    fire.startedAt = this.#changeSet.now;
    fire.dueAt = fire.waitingFor = undefined;
    this.#changeSet.put("fires", fire);
    if (job?.definition.ping !== undefined) enqueuePing(this.#changeSet, fire, job, "start");
    const saved = job ? job.saved : triggerSaved;
    const data = job ? mergeJson(mergeJson(job.definition.data, saved), fire.data) : mergeJson(fire.data, saved);
    const upstreams = fire.workflow?.dependencyCount ? loadUpstreamResults(this.#changeSet, fire) : undefined;
    const steps = fire.workflow?.hasSteps && this.#changeSet.find("stepsByFire", fire.id);
    (this.#isPrefetching ? this.#prefetched : this.#claimed).push({
      canPrefetch: canPrefetch(fire, job, policy, limits),
      hasSuccessors: Boolean(fire.workflow?.hasDependants ?? job?.definition.onSuccess ?? job?.hasJoins),
      upstreams,
      steps,
      fire,
      dueAt,
      policy,
      isLimited,
      options: job?.definition.options,
      data,
      saved,
      receivedAtMs: 0,
    });
  }
}
