import { format } from "node:util";
import { createInputError, formatValue, validateEnum, validateString } from "../common/validation.ts";
import type { Fire, Untyped } from "../model/fire.ts";
import { assertJsonSize, fromJsonText, isPlainObject, mergeJson, toJsonText } from "../model/json.ts";
import { type FullKey, toKey } from "../model/keys.ts";
import { type FireCause, SKIP_REASONS } from "../model/records.ts";
import { toDate } from "../model/to-info.ts";
import { RUN_LOG, type RunLogWriter } from "../run-logs/writer.ts";
import { parseDuration } from "../time/zone/duration.ts";
import type { Attempt } from "./attempt.ts";

const MAX_DETAIL_BYTES = 64 * 1024;
const MAX_PROGRESS_BYTES = 64 * 1024;

/** An attempt as its handler sees it. The methods are getters, so that a handler can destructure them. */
export class FireContext implements Fire {
  readonly id: string;
  readonly trigger: FullKey;
  readonly job: FullKey;
  readonly scheduledAt: Date;
  readonly cause: FireCause;
  readonly attempt: number;
  readonly data: Untyped;
  readonly #attempt: Attempt;
  #dependencies: Fire["dependencies"] | undefined;

  constructor(attempt: Attempt) {
    const { fire, data } = attempt.claimed;
    this.id = fire.id;
    this.trigger = toKey(fire.trigger);
    this.job = toKey(fire.job ?? fire.trigger);
    this.scheduledAt = new Date(fire.scheduledAt);
    this.cause = fire.cause ?? "schedule";
    this.attempt = fire.attempt;
    this.data = data === undefined ? {} : fromJsonText(data);
    this.#attempt = attempt;
  }

  get previousFireTime(): Date | undefined {
    return toDate(this.#attempt.fire.previousFireTime);
  }

  get options(): Untyped {
    return fromJsonText(this.#attempt.claimed.options);
  }

  get signal(): AbortSignal {
    return this.#attempt.signal;
  }

  get dependencies(): Fire["dependencies"] {
    this.#dependencies ??= (this.#attempt.claimed.upstreams ?? []).map(({ id, state, result }) => ({
      id,
      state,
      result: fromJsonText(result),
    }));
    return this.#dependencies;
  }

  get runStep(): Fire["runStep"] {
    return (name, run) => this.#attempt.steps.runStep(name, run) as Promise<never>;
  }

  get sleepStep(): Fire["sleepStep"] {
    return async (name, duration) => this.#attempt.steps.sleepStep(name, parseDuration(duration, ["duration"]));
  }

  get sleep(): Fire["sleep"] {
    return async (duration) => this.#attempt.sleep(parseDuration(duration));
  }

  get save(): Fire["save"] {
    return this.#bindWhileRunning((attempt, data) => {
      if (!isPlainObject(data))
        throw createInputError(
          ["data"],
          `save takes an object, whose keys are merged into the data; received ${formatValue(data)}.`,
        );
      const saved = mergeJson(attempt.saved, toJsonText(data, "data"));
      assertJsonSize(mergeJson(attempt.claimed.saved, saved) as string, "data");
      attempt.saved = saved;
    });
  }

  get setProgress(): Fire["setProgress"] {
    return this.#bindWhileRunning((attempt, progress) =>
      attempt.setProgress(toJsonText(progress ?? null, "progress", MAX_PROGRESS_BYTES)),
    );
  }

  get log(): Fire["log"] {
    return this.#bindWhileRunning((attempt, ...values) => void attempt.log?.write("log", `${format(...values)}\n`));
  }

  get [RUN_LOG](): RunLogWriter | undefined {
    return this.#attempt.log;
  }

  get note(): Fire["note"] {
    return this.#bindWhileRunning((attempt, detail) => {
      const text = mergeJson(attempt.detail, JSON.stringify({ ...detail })) as string;
      if (Buffer.byteLength(text) <= MAX_DETAIL_BYTES) attempt.detail = text;
      else attempt.detail = JSON.stringify({ cut: Buffer.from(text).toString("utf8", 0, MAX_DETAIL_BYTES / 2 - 16) });
    });
  }

  get postpone(): Fire["postpone"] {
    return this.#bindWhileRunning((attempt, duration, waitingFor) => {
      // With no delay, a handler that always postpones would keep a manual clock from advancing.
      attempt.postponeMs = Math.max(1, parseDuration(duration));
      attempt.message = waitingFor === undefined ? undefined : validateString(waitingFor, ["waitingFor"]);
      attempt.outcome = "postponed";
    });
  }

  get skip(): Fire["skip"] {
    return this.#bindWhileRunning((attempt, reason, message) => {
      attempt.reason = validateEnum(reason, SKIP_REASONS, ["reason"]);
      attempt.message = message === undefined ? undefined : validateString(message, ["message"]);
      attempt.outcome = "skipped";
    });
  }

  /** A handler that outlives its attempt can no longer change the result. */
  #bindWhileRunning<A extends unknown[]>(method: (attempt: Attempt, ...input: A) => void): (...input: A) => void {
    return (...input) => {
      if (!this.#attempt.isEnded) method(this.#attempt, ...input);
    };
  }
}
