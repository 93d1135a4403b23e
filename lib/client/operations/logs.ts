import { CitrineError } from "../../common/errors.ts";
import { validateFields, validateInteger, validateString } from "../../common/validation.ts";
import { type Key, toId } from "../../model/keys.ts";
import { type LogPage, type LogQuery, listLogs, parseCursor, readLog } from "../../run-logs/reader.ts";
import type { RunLogStore } from "../../store/run-log-store.ts";
import type { JobStore } from "../../store/store.ts";
import { type Instant, parseInstant } from "../../time/zone/instant.ts";
import { defineListing } from "../operation.ts";
import { parseLimit, parseOptional } from "./parsers.ts";

/** The argument of `listLogs`. */
export interface LogFilter {
  /** Only runs of this trigger. */
  trigger?: Key | undefined;
  /** Only runs of this job, whatever fired it. */
  job?: Key | undefined;
  /** A fire's id. */
  fire?: string | undefined;
  /** Only runs that started at or before this time. */
  until?: Instant | undefined;
  /** Default: 100. */
  limit?: number;
}

/** The options of `readLog`. */
export interface ReadLogOptions {
  /** Default: all attempts, in order. */
  attempt?: number | undefined;
  /** The `next` of the previous page. */
  after?: string | undefined;
}

const FILTER_FIELDS = new Set(["trigger", "job", "fire", "until", "limit"]);
const READ_FIELDS = new Set(["attempt", "after"]);

function requireLogStore({ logs }: JobStore): RunLogStore {
  if (logs) return logs;
  throw new CitrineError(
    "UNSUPPORTED",
    "This store keeps no run logs. Use a FileStore, a PostgresStore or a RamStore.",
  );
}

export const logOperations = {
  /** Returns the retained run logs, latest start first. A run that wrote nothing has none. */
  listLogs: defineListing({
    parse({ timeZone }, filter: LogFilter = {}): LogQuery {
      validateFields(filter, FILTER_FIELDS, "a log query");
      return {
        trigger: parseOptional(filter.trigger, (key) => toId(key, "trigger")),
        job: parseOptional(filter.job, (key) => toId(key, "job")),
        fire: parseOptional(filter.fire, (id) => validateString(id, ["fire"])),
        until: parseOptional(filter.until, (until) => parseInstant(until, timeZone, ["until"])),
        limit: parseLimit(filter),
      };
    },
    run: async (store, query) => listLogs(requireLogStore(store), query),
  }),

  /** Returns the next page of a fire's output. An incomplete page without chunks means that the reader has caught up. */
  readLog: defineListing({
    parse(_, id: string, options: ReadLogOptions = {}) {
      validateFields(options, READ_FIELDS, "readLog's options");
      return {
        id: validateString(id, ["id"]),
        attempt: parseOptional(options.attempt, (value) => validateInteger(value, 1, 1e9, ["attempt"])),
        after: parseCursor(options.after),
      };
    },
    async run(store, { id, attempt, after }): Promise<LogPage> {
      // An attempt's output is stored before its result, so the fire must be read first.
      const unfinished = await store.read((view) => view.get("fires", id));
      const mayContinue = unfinished !== undefined && unfinished.attempt <= (attempt ?? Infinity);
      const page = await readLog(requireLogStore(store), id, attempt, after);
      return { ...page, isComplete: page.isComplete && !mayContinue };
    },
  }),
};
