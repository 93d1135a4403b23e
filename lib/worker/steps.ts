// `fire.runStep` and `fire.sleepStep` for one attempt.
import { setImmediate } from "node:timers/promises";
import { CitrineError } from "../common/errors.ts";
import { createInputError, formatValue } from "../common/validation.ts";
import { fromJsonText, type JsonText, toJsonText } from "../model/json.ts";
import { validateName } from "../model/keys.ts";
import type { FireRecord } from "../model/records.ts";
import { markNonRetryable } from "../model/retry-errors.ts";
import type { StepRecord } from "../model/workflow-records.ts";
import { traceStep } from "../runtime/tracing.ts";
import type { StepWrite } from "../transitions/workflows/steps.ts";

const MAX_STEP_COUNT = 100_000;

export interface StepHost {
  readonly fire: FireRecord;
  /** Throws if the attempt has been aborted. */
  assertNotAborted(): void;
  /** Resolves with undefined if the attempt has lost the fire. */
  saveStep(write: StepWrite): Promise<StepRecord | undefined>;
  /** Ends the attempt, and makes the fire pending until the step's `wakeAt`. */
  suspend(step: StepRecord): void;
}

export class StepRunner {
  readonly #host: StepHost;
  readonly #stored: ReadonlyMap<string, StepRecord>;
  readonly #usedNames = new Set<string>();
  readonly #inFlight = new Set<Promise<unknown>>();
  #earliestSleep: StepRecord | undefined;
  #state: "open" | "closed" | "suspended" = "open";

  constructor(host: StepHost, stored: readonly StepRecord[]) {
    this.#host = host;
    this.#stored = new Map(stored.map((step) => [step.name, step]));
  }

  async runStep(name: string, run: () => unknown): Promise<unknown> {
    if (typeof run !== "function")
      throw createInputError(["run"], `runStep needs a function; received ${formatValue(run)}.`);
    if (this.#state === "suspended") return new Promise(() => {});
    const step = this.#begin(name) ?? (await this.#track(this.#runAndSave(name, run)));
    return fromJsonText(step.result);
  }

  /** While the sleep lasts, the promise stays pending: a later attempt runs the handler again from its beginning. */
  async sleepStep(name: string, sleepMs: number): Promise<void> {
    if (this.#state === "suspended") return new Promise(() => {});
    const step = this.#begin(name) ?? (await this.#track(this.#save({ fire: this.#host.fire, name, sleepMs })));
    if (sleepMs === 0 || (step.wakeAt ?? 0) <= (this.#host.fire.startedAt as number)) return;
    if ((step.wakeAt as number) < (this.#earliestSleep?.wakeAt ?? Infinity)) this.#earliestSleep = step;
    await this.#suspendWhenIdle();
    return new Promise(() => {});
  }

  /** Rejects further steps. Returns a promise if steps are still running, since their results must not be lost. */
  close(): Promise<unknown> | undefined {
    if (this.#state === "open") this.#state = "closed";
    return this.#inFlight.size > 0 ? Promise.allSettled(this.#inFlight) : undefined;
  }

  /** Returns the step if an earlier attempt stored it. */
  #begin(name: string): StepRecord | undefined {
    validateName(name, ["name"]);
    if (this.#state === "closed")
      throw new CitrineError("CLOSED", `Step "${name}" was called after its handler had returned. Await every step.`);
    const problem = this.#usedNames.has(name)
      ? "was already used in this attempt. Give each step its own name, such as one that includes a loop's index"
      : this.#usedNames.size >= MAX_STEP_COUNT &&
        `exceeds the limit of ${MAX_STEP_COUNT} steps in one fire. Split the work into several fires`;
    if (problem) throw markNonRetryable(createInputError(["name"], `The step name "${name}" ${problem}.`));
    this.#usedNames.add(name);
    const stored = this.#stored.get(name);
    if (!stored) this.#host.assertNotAborted();
    return stored;
  }

  async #track<T>(work: Promise<T>): Promise<T> {
    this.#inFlight.add(work);
    try {
      return await work;
    } finally {
      this.#inFlight.delete(work);
    }
  }

  async #runAndSave(name: string, run: () => unknown): Promise<StepRecord> {
    const { fire } = this.#host;
    const value = await traceStep(fire, name, run);
    let result: JsonText | undefined;
    try {
      result = toJsonText(value, `The result of step "${name}"`);
    } catch (error) {
      // A retry would repeat the step's side effect and fail in the same way.
      throw error instanceof CitrineError ? markNonRetryable(error) : error;
    }
    return this.#save({ fire, name, result });
  }

  async #save(write: StepWrite): Promise<StepRecord> {
    const step = await this.#host.saveStep(write);
    if (step) return step;
    throw new CitrineError(
      "RUN_LOST",
      `Step "${write.name}" was not stored, because this attempt has lost its fire. Another node may retry it.`,
    );
  }

  /** Steps that run beside a sleep finish first, including those that follow from them. */
  async #suspendWhenIdle(): Promise<void> {
    do {
      await Promise.allSettled(this.#inFlight);
      await setImmediate();
    } while (this.#inFlight.size > 0);
    if (this.#state !== "open") return;
    this.#state = "suspended";
    this.#host.suspend(this.#earliestSleep as StepRecord);
  }
}
