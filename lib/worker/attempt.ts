import { CitrineError, getErrorMessage } from "../common/errors.ts";
import type { Fire, ProcessLimit } from "../model/fire.ts";
import { type JsonText, mergeJson, toJsonText } from "../model/json.ts";
import type { AbortReason, FireRecord, SkipReason } from "../model/records.ts";
import { getRetryOverride } from "../model/retry-errors.ts";
import type { StepRecord } from "../model/workflow-records.ts";
import type { RunLogWriter } from "../run-logs/writer.ts";
import { type Activity, type Clock, setDeadline, sleep } from "../time/clock/clock.ts";
import { formatDuration } from "../time/zone/duration.ts";
import type { ClaimedFire } from "../transitions/fires/claim-batch.ts";
import { type AttemptResult, INTERRUPTED_MESSAGE } from "../transitions/fires/complete.ts";
import type { StepWrite } from "../transitions/workflows/steps.ts";
import { type StepHost, StepRunner } from "./steps.ts";

/** A handler that has not settled this long after an abort is reported as ignoring it. */
const ABORT_GRACE_MS = 3000;
const MAX_MESSAGE_LENGTH = 2000;
const MAX_STACK_LENGTH = 4000;

const ABORT_ERRORS: Record<Exclude<AbortReason, "timeout">, [code: string, message: string]> = {
  interrupted: ["INTERRUPTED", INTERRUPTED_MESSAGE],
  replaced: ["REPLACED", "A newer run replaced it."],
  shutdown: ["SHUTDOWN", "The scheduler closed before the run ended."],
  lost: ["RUN_LOST", "This node lost its lease or its store lock. Another node may retry the fire."],
};

export interface AttemptObserver {
  /** The attempt has its result. */
  onEnd(attempt: Attempt): void;
  /** The handler has settled, or the scheduler is closing without it. Follows `onEnd`. */
  onRelease(attempt: Attempt): void;
  onProgress(attempt: Attempt): void;
  createLogWriter(attempt: Attempt): RunLogWriter | undefined;
  /** See `Handler.getAbortDelayMs`. */
  getAbortDelayMs(attempt: Attempt): number;
  saveStep(write: StepWrite): Promise<StepRecord | undefined>;
}

/** One attempt in this process, from its claim until its handler has settled. */
export class Attempt implements AttemptResult, StepHost {
  readonly claimed: ClaimedFire;
  readonly fire: FireRecord;
  /** Monotonic time. */
  readonly startMs: number;
  readonly startDelayMs: number;
  outcome: AttemptResult["outcome"] = "succeeded";
  duration = 0;
  error: AttemptResult["error"];
  preemption: AttemptResult["preemption"];
  retryAfterMs: AttemptResult["retryAfterMs"];
  reason: SkipReason | undefined;
  message: string | undefined;
  postponeMs: number | undefined;
  wakeAt: number | undefined;
  traceParent: string | undefined;
  saved: JsonText | undefined;
  detail: JsonText | undefined;
  progress: JsonText | undefined;
  resultJson: JsonText | undefined;
  resultProblem: string | undefined;
  /** What the handler threw, or the reason of the abort. */
  thrown: unknown;
  result: unknown;
  /** The object that the handler received. */
  context: Fire | undefined;
  processLimit: ProcessLimit | undefined;
  isEnded = false;
  isIgnoringAbort = false;
  /** If set, a durable sleep calls this in place of ending the attempt, so that middleware can finish first. */
  onSuspend: (() => void) | undefined;

  readonly #clock: Clock;
  readonly #observer: AttemptObserver;
  #activity: Activity | undefined;
  #sleepCount = 0;
  #controller: AbortController | undefined;
  #abortReason: AbortReason | undefined;
  #cancelTimer: (() => void) | undefined;
  #isClosing = false;
  #isReleased = false;
  #steps: StepRunner | undefined;
  #log: RunLogWriter | undefined;
  /** Set if `onEnd` waits for the log. */
  #ending: Promise<void> | undefined;

  constructor(claimed: ClaimedFire, clock: Clock, observer: AttemptObserver) {
    this.claimed = claimed;
    this.fire = claimed.fire;
    this.#clock = clock;
    this.#observer = observer;
    this.startMs = clock.monotonic();
    this.startDelayMs = Math.floor(this.startMs - claimed.receivedAtMs);
    this.#activity = clock.beginActivity("run");
    const timeoutMs = claimed.policy?.timeout;
    if (timeoutMs !== undefined) this.#cancelTimer = clock.setTimer(timeoutMs, () => this.abort("timeout"));
  }

  /** Created on first use, since an AbortController costs more than the rest of an attempt. */
  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      if (this.#abortReason) this.#controller.abort(this.thrown);
    }
    return this.#controller.signal;
  }

  get isAborted(): boolean {
    return this.#abortReason !== undefined;
  }

  get steps(): StepRunner {
    this.#steps ??= new StepRunner(this, this.claimed.steps ?? []);
    return this.#steps;
  }

  /** Created on first use, and undefined if logs are off. */
  get log(): RunLogWriter | undefined {
    if (!this.isEnded) this.#log ??= this.#observer.createLogWriter(this);
    return this.#log;
  }

  assertNotAborted(): void {
    if (this.#abortReason) throw this.thrown;
  }

  async saveStep(write: StepWrite): Promise<StepRecord | undefined> {
    const step = this.#abortReason === "lost" ? undefined : await this.#observer.saveStep(write);
    if (!step) this.abort("lost");
    return step;
  }

  suspend({ name, wakeAt }: StepRecord): void {
    this.outcome = "postponed";
    this.wakeAt = wakeAt;
    this.message = `the end of the sleep step "${name}"`;
    if (this.onSuspend) this.onSuspend();
    else this.#release();
    // Stops whatever else the handler has started, including its worker thread.
    this.#controller?.abort(
      new CitrineError("SUSPENDED", `The run is suspended until the end of the sleep step "${name}".`),
    );
  }

  abort(reason: AbortReason): void {
    this.#isClosing ||= reason === "shutdown";
    if (this.isIgnoringAbort && this.#isClosing) this.#release();
    if (this.isEnded || this.#abortReason) return;
    this.#abortReason = reason;
    const timeoutMs = this.claimed.policy?.timeout as number;
    this.thrown =
      reason === "timeout"
        ? new CitrineError("TIMEOUT", `The run took longer than its timeout of ${formatDuration(timeoutMs)}.`)
        : new CitrineError(...ABORT_ERRORS[reason]);
    this.#cancelTimer?.();
    const graceMs = ABORT_GRACE_MS + this.#observer.getAbortDelayMs(this);
    this.#cancelTimer = setDeadline(this.#clock, graceMs, () => this.#handleIgnoredAbort(graceMs));
    this.#renewActivity();
    this.#controller?.abort(this.thrown);
  }

  /** A manual clock does not wait for an attempt that is waiting for it. */
  async sleep(delayMs: number): Promise<void> {
    this.#sleepCount++;
    this.#renewActivity();
    try {
      await sleep(this.#clock, delayMs, this.signal);
    } finally {
      this.#sleepCount--;
      this.#renewActivity();
    }
  }

  setProgress(progress: JsonText | undefined): void {
    this.progress = progress;
    this.#observer.onProgress(this);
  }

  resolve(result: unknown): void {
    if (!this.isEnded && result !== undefined) {
      this.result = result;
      try {
        this.resultJson = toJsonText(result, "result");
      } catch (error) {
        this.resultProblem = getErrorMessage(error);
      }
    }
    this.#releaseAfterSteps();
  }

  reject(thrown: unknown): void {
    if (!this.isEnded) {
      const isOwnError = !this.#abortReason || (this.#abortReason === "interrupted" && !isAbortError(thrown));
      if (isOwnError) this.thrown = thrown;
      this.outcome = "failed";
    }
    this.#releaseAfterSteps();
  }

  #releaseAfterSteps(): void {
    const stepsSettled = this.#steps?.close();
    if (stepsSettled) void stepsSettled.then(() => this.#release());
    else this.#release();
  }

  /** The attempt keeps its slot until it settles. Its result can be stored now only if no other run waits for its end. */
  #handleIgnoredAbort(graceMs: number): void {
    this.isIgnoringAbort = true;
    this.message = `Its handler was still running ${graceMs / 1000} s after the abort.`;
    const mayBeRetried = this.#abortReason === "timeout" && this.claimed.policy?.retry !== undefined;
    if (this.#isClosing) this.#release();
    else if (!this.claimed.isLimited && !mayBeRetried && this.#abortReason !== "lost") this.#end();
    this.#renewActivity();
  }

  #end(): void {
    if (this.isEnded) return;
    this.isEnded = true;
    // Rounded like the start, so that consecutive runs do not seem to overlap in history.
    this.duration = Math.floor(this.#clock.monotonic() - this.claimed.receivedAtMs) - this.startDelayMs;
    const abortReason = this.#abortReason;
    // A handler that postponed has not done its work, so a shutdown does not preempt it.
    if (abortReason && !(this.outcome === "postponed" && abortReason === "shutdown")) {
      this.outcome = abortReason === "timeout" ? "timed-out" : "interrupted";
      this.preemption = abortReason === "shutdown" ? "shutdown" : abortReason === "lost" ? "lease-lost" : undefined;
    }
    if (this.outcome !== "succeeded" && this.outcome !== "skipped" && this.outcome !== "postponed") {
      ({ error: this.error, retryAfterMs: this.retryAfterMs } = inspectThrown(this.thrown));
    }
    this.#cancelTimer?.();
    const logClosed = this.#log?.close();
    if (logClosed) this.#ending = this.#endAfterLog(logClosed);
    else this.#observer.onEnd(this);
  }

  /** Whoever sees the attempt's result can then read its whole log. */
  async #endAfterLog(logClosed: Promise<string | undefined>): Promise<void> {
    const activity = this.#clock.beginActivity("internal");
    const logProblem = await logClosed;
    if (logProblem !== undefined) this.detail = mergeJson(this.detail, JSON.stringify({ logProblem }));
    this.#observer.onEnd(this);
    activity.end();
  }

  #release(): void {
    if (this.#isReleased) return;
    this.#isReleased = true;
    this.#end();
    if (this.#ending) void this.#ending.then(() => this.#observer.onRelease(this));
    else this.#observer.onRelease(this);
    this.#renewActivity();
  }

  #renewActivity(): void {
    const previous = this.#activity;
    const isIdle = this.isEnded || this.isIgnoringAbort || this.#sleepCount > 0;
    this.#activity = isIdle ? undefined : this.#clock.beginActivity("run");
    previous?.end();
  }
}

const isAbortError = (thrown: unknown): boolean => Error.isError(thrown) && thrown.name === "AbortError";

const truncate = (text: string, length: number): string => text.slice(0, length).toWellFormed();

/** Never throws, although reading a property of a user's value can. */
function inspectThrown(thrown: unknown): Pick<AttemptResult, "error" | "retryAfterMs"> {
  const message = truncate(getErrorMessage(thrown), MAX_MESSAGE_LENGTH);
  try {
    const { name, code, stack } = Object(thrown) as Record<string, unknown>;
    const error = {
      name: typeof name === "string" ? truncate(name, MAX_MESSAGE_LENGTH) : "Error",
      message,
      code:
        typeof code === "string"
          ? truncate(code, MAX_MESSAGE_LENGTH)
          : Number.isFinite(code)
            ? (code as number)
            : undefined,
      stack: typeof stack === "string" ? truncate(stack, MAX_STACK_LENGTH) : undefined,
    };
    return { error, retryAfterMs: getRetryOverride(thrown) };
  } catch {
    return { error: { name: "Error", message } };
  }
}
