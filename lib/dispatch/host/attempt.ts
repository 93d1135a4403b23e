import { addAbortListener } from "node:events";
import { CitrineError, getErrorMessage } from "../../common/errors.ts";
import type { Clock } from "../../time/clock/clock.ts";
import { withTimeout } from "../../time/clock/timeout.ts";
import { type AgentResult, truncateError } from "../report.ts";

export type AttemptResult = Omit<AgentResult, "agentId">;

export interface AttemptOptions {
  readonly clock: Clock;
  readonly signal: AbortSignal;
  /** Zero or undefined means no timeout. */
  readonly timeoutSeconds: number | undefined;
  /** Whether to wait for `work` to settle after it is aborted, so that a second instance cannot overlap it. */
  readonly waitAfterAbort: boolean;
}

/** Runs user code with a timeout and returns its outcome. Never rejects. */
export async function runAttempt(
  work: (signal: AbortSignal) => unknown,
  options: AttemptOptions,
): Promise<AttemptResult> {
  const { clock, signal, timeoutSeconds, waitAfterAbort } = options;
  if (signal.aborted) return { outcome: "interrupted", error: getErrorMessage(signal.reason) };
  // With AbortSignal.any, a listener that `work` never removes would be retained for as long as `signal` lives.
  const controller = new AbortController();
  using _abortListener = addAbortListener(signal, () => controller.abort(signal.reason));
  const completion = Promise.withResolvers<unknown>();
  if (!waitAfterAbort) controller.signal.addEventListener("abort", completion.resolve);
  const onTimeout = (): Promise<unknown> => {
    controller.abort(new CitrineError("TIMED_OUT", `The agent exceeded its maxExecutionTime of ${timeoutSeconds} s.`));
    return completion.promise;
  };
  // The timer starts first, so that the synchronous part of `work` counts towards the timeout.
  const finished = withTimeout(
    completion.promise,
    timeoutSeconds ? timeoutSeconds * 1000 : undefined,
    onTimeout,
    clock,
  );
  Promise.try(work, controller.signal).then(completion.resolve, completion.reject);
  const result = await finished.then(
    (): AttemptResult => ({ outcome: "succeeded" }),
    (error): AttemptResult => ({ outcome: "failed", error: truncateError(getErrorMessage(error)) }),
  );
  const { reason } = controller.signal;
  if (!reason) return result;
  return { outcome: reason === signal.reason ? "interrupted" : "timed-out", error: getErrorMessage(reason) };
}
