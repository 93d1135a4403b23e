// Builds the `completed` event of a detached fire, which has no attempt in this process.
import { CitrineError } from "../common/errors.ts";
import type { Fire } from "../model/fire.ts";
import { fromJsonText } from "../model/json.ts";
import { toKey } from "../model/keys.ts";
import { toDate } from "../model/to-info.ts";
import type { DetachedCompletion } from "../store/change-set.ts";

export function toCompletedEvent(completion: DetachedCompletion) {
  const { fire: record, outcome, duration, error, willRetry } = completion;
  // As for any attempt that has ended, its methods no longer change anything.
  const ignoreCall = (): void => {};
  const rejectCall = (): Promise<never> =>
    Promise.reject(new CitrineError("CLOSED", `Attempt ${record.attempt} of fire "${record.id}" has ended.`));
  const fire: Fire = {
    id: record.id,
    trigger: toKey(record.trigger),
    job: toKey(record.job ?? record.trigger),
    scheduledAt: new Date(record.scheduledAt),
    previousFireTime: toDate(record.previousFireTime),
    cause: record.cause ?? "schedule",
    attempt: record.attempt,
    data: fromJsonText(completion.data) ?? {},
    options: fromJsonText(completion.options),
    signal: new AbortController().signal,
    dependencies: [],
    ...{ runStep: rejectCall, sleepStep: rejectCall, sleep: rejectCall },
    ...{ save: ignoreCall, setProgress: ignoreCall, log: ignoreCall, note: ignoreCall },
    ...{ postpone: ignoreCall, skip: ignoreCall },
  };
  const thrown = error && new CitrineError(error.code, error.message);
  return { fire, outcome, duration, error: thrown, result: fromJsonText(completion.result), willRetry };
}
