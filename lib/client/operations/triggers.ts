import { CitrineError } from "../../common/errors.ts";
import { createInputError, validateEnum, validateFields, validateString } from "../../common/validation.ts";
import type { Explanation, FireExplanation, Page, Scheduled, TriggerInfo } from "../../model/info.ts";
import {
  assertMovesHaveCalendar,
  type ParsedTrigger,
  parseDefinitionList,
  parseTrigger,
} from "../../model/input/definitions.ts";
import type { TriggerInput } from "../../model/input/inputs.ts";
import { withValidData } from "../../model/input/typed-job.ts";
import { isPlainObject } from "../../model/json.ts";
import { type Key, toId } from "../../model/keys.ts";
import { toScheduled, toTriggerInfo } from "../../model/to-info.ts";
import type { TransactOptions } from "../../store/store.ts";
import { parseSchedule, SCHEDULE_KEYS, type ScheduleInput } from "../../time/schedule/schedule.ts";
import { BlockChecker } from "../../transitions/blocking/block-checker.ts";
import { findFire, requireActiveTrigger, requireJob } from "../../transitions/lookups.ts";
import { declareTriggers, rescheduleTrigger } from "../../transitions/triggers/declare.ts";
import { forgetTrigger, unscheduleTriggers } from "../../transitions/triggers/remove.ts";
import { restoreTrigger } from "../../transitions/triggers/restore.ts";
import { explainFire, explainJob, explainTrigger } from "../explain.ts";
import { defineCommand, defineListing, defineQuery } from "../operation.ts";
import {
  DECLARE_FIELDS,
  type DeclareOptions,
  listPage,
  type Paging,
  parseFilter,
  parseKey,
  parseNoInput,
  parsePageQuery,
  type TriggerFilter,
  toIds,
} from "./parsers.ts";

/** Enough entries to reach the last run behind many skips. */
const EXPLAIN_HISTORY_LIMIT = 300;

const selectTable = ({ removed }: TriggerFilter): "removed" | "triggers" => (removed ? "removed" : "triggers");

/** Dates and Temporal values become their ISO strings. Other values stay as they are, for `parseSchedule` to check. */
function toJsonSchedule(input: unknown): ScheduleInput {
  if (Array.isArray(input)) return input.map(toJsonSchedule) as never;
  if (!isPlainObject(input)) return ((input as Date | undefined)?.toJSON?.() ?? input) as ScheduleInput;
  return Object.fromEntries(Object.entries(input).map(([field, value]) => [field, toJsonSchedule(value)]));
}

export const triggerOperations = {
  schedule: defineCommand({
    clientOptionsIndex: 1,
    generatesNames: true,
    parse({ timeZone, names, typedJobs }, input: TriggerInput | readonly TriggerInput[], options?: DeclareOptions) {
      if (options !== undefined) validateFields(options, DECLARE_FIELDS, "schedule's options");
      const parse = (trigger: TriggerInput): ParsedTrigger =>
        parseTrigger(trigger, timeZone, (definition) => names.generate(definition));
      const isArray = Array.isArray(input);
      const triggers = isArray ? parseDefinitionList(input, "trigger", parse) : [parse(input as TriggerInput)];
      const args = { triggers, isArray, replace: options?.replace };
      return withValidData(args, isArray ? input : [input], typedJobs, (index) => (isArray ? ["triggers", index] : []));
    },
    run(changeSet, { triggers, isArray, replace }, config): Scheduled | Scheduled[] {
      const times = declareTriggers(changeSet, triggers, { config, replace });
      const results = triggers.map(({ id }, index) => toScheduled(id, times[index]));
      return isArray ? results : (results[0] as Scheduled);
    },
  }),

  /** Replaces an active trigger's schedule. The time zone stays unless `input` has one. */
  reschedule: defineCommand({
    parse(_, key: Key, input: ScheduleInput) {
      validateFields(input, new Set(SCHEDULE_KEYS), "a schedule");
      // A wall time depends on the stored zone, so the input is sent as JSON and parsed in the transaction.
      return { id: toId(key), input: toJsonSchedule(input) };
    },
    run(changeSet, { id, input }, config): Scheduled {
      const { definition } = requireActiveTrigger(changeSet, id);
      const schedule = parseSchedule(input, definition.schedule.timeZone, () => id);
      assertMovesHaveCalendar(schedule, definition.calendar);
      return toScheduled(id, rescheduleTrigger(changeSet, id, schedule, config));
    },
  }),

  /** Also cancels their pending retries. Returns whether anything was stopped. */
  unschedule: defineCommand({
    clientOptionsIndex: 1,
    parse: (_, keys: Key | readonly Key[], _options?: Pick<TransactOptions, "client">) => toIds(keys),
    run: (changeSet, ids, config) => unscheduleTriggers(changeSet, ids, "unscheduled", config) > 0,
  }),

  /** Reactivates a removed trigger from now on, or restarts a finished one. */
  restore: defineCommand({ parse: parseKey, run: (changeSet, id) => toScheduled(id, restoreTrigger(changeSet, id)) }),

  /** Deletes a finished or removed trigger and its history. Returns whether it existed. */
  forget: defineCommand({ parse: parseKey, run: forgetTrigger }),

  /** Also finds finished and removed triggers, for as long as they are retained. */
  getTrigger: defineQuery({
    parse: parseKey,
    run(view, id): TriggerInfo | undefined {
      const trigger = view.get("triggers", id) ?? view.get("removed", id);
      return trigger && toTriggerInfo(trigger, new BlockChecker(view).getTriggerState(trigger));
    },
  }),

  /** Whether the trigger is active. */
  hasTrigger: defineQuery({ parse: parseKey, run: (view, id) => view.get("triggers", id) !== undefined }),

  /** Ordered by key. With `order: "next"`, returns one page of the triggers that fire soonest. */
  listTriggers: defineListing({
    parse(_, query: TriggerFilter & Paging & { order?: "name" | "next" } = {}) {
      const byDueTime = validateEnum(query.order ?? "name", ["name", "next"], ["order"]) === "next";
      if (byDueTime && query.removed) {
        throw createInputError(["order"], 'order cannot be "next" for removed triggers, which have no next fire time.');
      }
      return {
        table: selectTable(query),
        query: { ...parsePageQuery(query), order: byDueTime ? "due" : "id" },
      } as const;
    },
    async run(store, { table, query }): Promise<Page<TriggerInfo>> {
      const { items, next } = await listPage(store, table, query);
      const states = await store.read((view) => {
        const blockChecker = new BlockChecker(view);
        return items.map((trigger) => blockChecker.getTriggerState(trigger));
      });
      return { items: items.map((trigger, index) => toTriggerInfo(trigger, states[index] ?? "waiting")), next };
    },
  }),

  countTriggers: defineListing({
    parse: (_, filter: TriggerFilter = {}) => ({ filter: parseFilter(filter), table: selectTable(filter) }),
    run: (store, { table, filter }) => store.count(table, filter),
  }),

  triggerGroups: defineListing({ parse: parseNoInput, run: (store) => store.listGroups("triggers") }),

  explain: defineListing({
    parse(_, target: Key | { fire: string } | { job: Key }): { trigger?: string; job?: string; fire?: string } {
      if (typeof target === "object" && target !== null && !("name" in target)) {
        return "fire" in target ? { fire: validateString(target.fire, ["fire"]) } : { job: toId(target.job, "job") };
      }
      const id = toId(target);
      return { trigger: id, job: id, fire: typeof target === "string" ? target : undefined };
    },
    async run(store, { trigger, job, fire }, getStatus): Promise<Explanation | FireExplanation> {
      const status = getStatus();
      const isTrigger =
        trigger !== undefined &&
        (await store.read((view) => view.get("triggers", trigger) ?? view.get("removed", trigger)));
      const history =
        job === undefined
          ? []
          : await store.listHistory({ ...(isTrigger ? { trigger } : { job }), limit: EXPLAIN_HISTORY_LIMIT });
      return store.read((view) => {
        const fireRecord = isTrigger || fire === undefined ? undefined : findFire(view, fire);
        if (fireRecord) return explainFire(view, fireRecord, status);
        if (trigger !== undefined && (isTrigger || !view.get("jobs", trigger)))
          return explainTrigger(view, trigger, history, status);
        if (job !== undefined) return explainJob(view, requireJob(view, job), history, status);
        throw new CitrineError(
          "NOT_FOUND",
          `There is no fire "${fire}". It may have finished longer ago than finished fires are retained.`,
        );
      });
    },
  }),
};
