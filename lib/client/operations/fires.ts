import {
  createInputError,
  formatValue,
  validateEnum,
  validateFields,
  validateString,
} from "../../common/validation.ts";
import type { FireInfo, JobStats, Page } from "../../model/info.ts";
import { prefixErrorPath } from "../../model/input/definitions.ts";
import {
  FIRE_OPTION_FIELDS,
  type FireInput,
  type FireOptions,
  parseFire,
  toFireKeyId,
} from "../../model/input/enqueue-input.ts";
import { withValidData } from "../../model/input/typed-job.ts";
import { toJsonText } from "../../model/json.ts";
import { type Key, toId, toKey } from "../../model/keys.ts";
import { FIRE_STATES, type FireState } from "../../model/records.ts";
import { hasTrigger } from "../../model/tables.ts";
import { toDate, toFireInfo } from "../../model/to-info.ts";
import { getJobRetentionKey, parseHistoryOwner } from "../../store/retention.ts";
import type { TransactOptions } from "../../store/store.ts";
import { type Instant, parseInstant } from "../../time/zone/instant.ts";
import { abortFires } from "../../transitions/fires/abort.ts";
import { backfill, fireJob, fireTrigger } from "../../transitions/fires/create.ts";
import { createFireOnce, enqueueFires } from "../../transitions/fires/enqueue.ts";
import { cancelFires, deleteFires, type FireSelection } from "../../transitions/fires/manage.ts";
import { retryFires } from "../../transitions/fires/retry.ts";
import { findFire, getFireTable, getJob } from "../../transitions/lookups.ts";
import { describeDependencies } from "../../transitions/workflows/dependencies.ts";
import { defineCommand, defineListing, defineQuery, type ParseContext } from "../operation.ts";
import { createRandomToken } from "../trigger-names.ts";
import { listPage, type Paging, parseNoInput, parseOptional, parsePageQuery } from "./parsers.ts";

/** Selects the runs to interrupt. A plain key is a trigger's. */
export type InterruptTarget = Key | { fire: string } | { trigger: Key } | { job: Key };

/** The options of `enqueue`. */
export interface EnqueueOptions extends FireOptions, Pick<TransactOptions, "client"> {}

/** Selects fires by job and state. */
export interface FireFilter<Job extends Key = Key> {
  /** Default: all jobs. */
  job?: Job;
  /** Default: `pending` and `running` for listing, counting and cancelling; `failed` for retrying and deleting. */
  state?: FireState;
}

const ENQUEUE_FIELDS = new Set([...FIRE_OPTION_FIELDS, "client"]);
const FIRE_INPUT_FIELDS = new Set(["job", "data", ...FIRE_OPTION_FIELDS]);
const CLIENT_FIELDS = new Set(["client"]);
const FILTER_FIELDS = new Set(["job", "state"]);
const LIST_FIELDS = new Set([...FILTER_FIELDS, "group", "search", "after", "limit"]);
const MANUAL_FIRE_FIELDS = new Set(["data", "key"]);
const RANGE_FIELDS = new Set(["from", "to"]);
const NO_OPTIONS = {};

/** The options of `fireNow` and `fireJob`. */
export interface ManualFireOptions {
  /** JSON for this run, merged key by key over the stored data. */
  data?: unknown;
  /** Within 24 hours, a call with the same target and key returns the first call's fire. */
  key?: string | undefined;
}

function parseManualFire(kind: "trigger" | "job", target: Key, options: ManualFireOptions = {}) {
  validateFields(options, MANUAL_FIRE_FIELDS, "a fire's options");
  const id = toId(target);
  // An id never starts with a slash, so this scope differs from that of every enqueued fire's key.
  const key = parseOptional(options.key, (value) => toFireKeyId(`/${kind}/${id}`, value, ["key"]));
  return { id, data: toJsonText(options.data, "data"), key, token: createRandomToken() };
}

function parseFireFilter(
  filter: FireFilter,
  states: readonly FireState[],
): { job: string | undefined; state: FireState | undefined } {
  validateFields(filter, FILTER_FIELDS, "a filter of fires");
  return {
    job: parseOptional(filter.job, (key) => toId(key, "job")),
    state: parseOptional(filter.state, (state) => validateEnum(state, states, ["state"])),
  };
}

/** A filter may name any of `states`, and selects `defaultStates` if it names none. */
function createSelectionParser(states: readonly FireState[], defaultStates: readonly FireState[]) {
  return (_: ParseContext, target: string | readonly string[] | FireFilter): FireSelection => {
    if (typeof target === "string" || Array.isArray(target))
      return { ids: [target].flat().map((id, index) => validateString(id, ["ids", index])) };
    const { job, state } = parseFireFilter(target as FireFilter, states);
    return { job, states: state ? [state] : defaultStates };
  };
}

export const fireOperations = {
  enqueue: defineCommand({
    clientOptionsIndex: 2,
    parse({ timeZone, typedJobs }, job: Key, data?: unknown, options: EnqueueOptions = NO_OPTIONS) {
      validateFields(options, ENQUEUE_FIELDS, "enqueue's options");
      return withValidData(parseFire(job, data, options, timeZone), [{ job, data }], typedJobs);
    },
    run: (changeSet, fire) => enqueueFires(changeSet, [fire], () => [])[0] as string,
  }),

  enqueueMany: defineCommand({
    clientOptionsIndex: 1,
    parse({ timeZone, typedJobs }, fires: readonly FireInput[], options: Pick<TransactOptions, "client"> = NO_OPTIONS) {
      validateFields(options, CLIENT_FIELDS, "enqueueMany's options");
      if (!Array.isArray(fires))
        throw createInputError(["fires"], `fires must be an array; received ${formatValue(fires)}.`);
      const parsed = Array.from(fires, (fire: FireInput, index) => {
        try {
          validateFields(fire, FIRE_INPUT_FIELDS, "a fire");
          return parseFire(fire.job, fire.data, fire, timeZone);
        } catch (error) {
          throw prefixErrorPath(error, ["fires", index], `fires[${index}]`);
        }
      });
      return withValidData(parsed, fires, typedJobs, (index) => ["fires", index]);
    },
    run: (changeSet, fires) => enqueueFires(changeSet, fires, (index) => ["fires", index]),
  }),

  getFire: defineQuery({
    parse: (_, id: string) => validateString(id, ["id"]),
    run(view, id): FireInfo | undefined {
      const fire = findFire(view, id);
      const waitingFor =
        fire && !("state" in fire) && fire.workflow?.unresolvedCount ? describeDependencies(view, fire) : undefined;
      return fire && toFireInfo(fire, getJob(view, fire), waitingFor);
    },
  }),

  listFires: defineListing({
    parse(_, input: FireFilter & Paging = {}) {
      validateFields(input, LIST_FIELDS, "a query of fires");
      const { state, ...query } = input;
      return { ...parsePageQuery(query), state: parseFireFilter({ state }, FIRE_STATES).state };
    },
    async run(store, query): Promise<Page<FireInfo>> {
      const { items, next } = await listPage(store, getFireTable(query.state), query);
      const jobs = await store.read((view) => items.map((fire) => getJob(view, fire)));
      return { items: items.map((fire, index) => toFireInfo(fire, jobs[index])), next };
    },
  }),

  countFires: defineListing({
    parse: (_, filter: FireFilter = {}) => parseFireFilter(filter, FIRE_STATES),
    run: (store, filter) => store.count(getFireTable(filter.state), filter),
  }),

  /** Runs failed or cancelled fires again, with the same ids. A filter selects failed ones by default. Returns their count. */
  retryFires: defineCommand({ parse: createSelectionParser(["failed", "cancelled"], ["failed"]), run: retryFires }),

  /** Cancels pending fires and aborts running ones. Returns their count. */
  cancelFires: defineCommand({
    parse: createSelectionParser(["pending", "running"], ["pending", "running"]),
    run: cancelFires,
  }),

  /** Deletes fires that are not running. A filter selects failed ones by default. Returns their count. */
  deleteFires: defineCommand({
    parse: createSelectionParser(["pending", "succeeded", "failed", "cancelled"], ["failed"]),
    run: deleteFires,
  }),

  /** Returns run counts and queue depths for each job that has any. */
  jobStats: defineListing({
    parse: parseNoInput,
    async run(store): Promise<JobStats[]> {
      const [runCounts, queues] = await Promise.all([store.list("runCounts"), store.listQueueStats()]);
      const statsByOwner = new Map<string, JobStats>();
      const getStats = (owner: string): JobStats =>
        statsByOwner.getOrInsertComputed(owner, () => {
          const { job, handler } = parseHistoryOwner(owner);
          return {
            job: parseOptional(job, toKey),
            handler,
            succeeded: 0,
            failed: 0,
            interrupted: 0,
            skipped: 0,
            totalDuration: 0,
            pending: 0,
            blocked: 0,
            running: 0,
            failedFires: 0,
            earliestDueAt: undefined,
          };
        });
      for (const { id, ...counts } of runCounts) Object.assign(getStats(id), counts);
      for (const { job, earliestDueAt, ...counts } of queues) {
        Object.assign(getStats(getJobRetentionKey(job)), counts, { earliestDueAt: toDate(earliestDueAt) });
      }
      return [...statsByOwner.values()];
    },
  }),

  /** Runs a trigger once more, even if it is paused, without changing its schedule. Returns the fire's id. */
  fireNow: defineCommand({
    parse: (_, trigger: Key, options?: ManualFireOptions) => parseManualFire("trigger", trigger, options),
    run: (changeSet, { id, data, key, token }) =>
      createFireOnce(changeSet, key, () => fireTrigger(changeSet, id, data, token)),
  }),

  fireJob: defineCommand({
    parse: (context, job: Key, options?: ManualFireOptions) =>
      withValidData(parseManualFire("job", job, options), [{ job, data: options?.data }], context.typedJobs),
    run: (changeSet, { id, data, key, token }) =>
      createFireOnce(changeSet, key, () => fireJob(changeSet, id, data, token)),
  }),

  /** Runs a trigger for each of its fire times in a range, oldest first. Returns their count. */
  backfill: defineCommand({
    parse({ timeZone }, key: Key, range: { from: Instant; to: Instant }) {
      validateFields(range, RANGE_FIELDS, "a range");
      const from = parseInstant(range.from, timeZone, ["from"]);
      const to = parseInstant(range.to, timeZone, ["to"]);
      if (to < from) throw createInputError(["to"], "range.to is before range.from. Swap them.");
      return { id: toId(key), range: { from, to }, token: createRandomToken() };
    },
    run: (changeSet, { id, range, token }) => backfill(changeSet, id, range, token),
  }),

  /** Aborts the signals of running attempts on any node. A bare key is a trigger's. Returns how many were running. */
  interrupt: defineCommand({
    parse(_, target: InterruptTarget): { kind: "trigger" | "job" | "fire"; id: string } {
      if (typeof target !== "object" || "name" in target) return { kind: "trigger", id: toId(target) };
      if ("fire" in target) return { kind: "fire", id: target.fire };
      return "job" in target
        ? { kind: "job", id: toId(target.job, "job") }
        : { kind: "trigger", id: toId(target.trigger, "trigger") };
    },
    run(changeSet, { kind, id }) {
      if (kind === "fire") return abortFires(changeSet, [changeSet.get("fires", id) ?? []].flat(), "interrupted");
      const ofJob = changeSet.find("runningByJob", id);
      // A job that was fired directly has its own key as `fire.trigger`.
      const fires =
        kind === "job"
          ? ofJob
          : [...changeSet.find("firesByTrigger", id), ...ofJob.filter((fire) => !hasTrigger(fire))];
      return abortFires(changeSet, fires, "interrupted");
    },
  }),
};
