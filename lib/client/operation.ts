// The three kinds of operation. Each has a `parse` step that validates the caller's input and returns JSON arguments,
// and a `run` step that executes those arguments, so the two steps can take place in different processes.

import type { TypedJob } from "../model/input/typed-job.ts";
import type { ChangeSet } from "../store/change-set.ts";
import type { ResumableTransition } from "../store/speculation.ts";
import type { JobStore, RecordView } from "../store/store.ts";
import type { TransitionConfig } from "../transitions/config.ts";
import type { SchedulerStatus } from "./explain.ts";
import type { TriggerNameGenerator } from "./trigger-names.ts";

export interface ParseContext {
  /** For schedules and instants without a time zone. */
  readonly timeZone: string;
  readonly names: TriggerNameGenerator;
  /** The jobs from `defineJob` that this process has, by id. */
  readonly typedJobs: ReadonlyMap<string, TypedJob>;
}

interface Parser<Input extends unknown[], Args> {
  parse(context: ParseContext, ...input: Input): Args | Promise<Args>;
}

interface Transactional<Args, Result> {
  /** Does read-only work that would make the transaction long, and returns the arguments for `run`. */
  prepare?(store: JobStore, args: Args): Promise<Args>;
  /** Returns `run` in a form that can be suspended, if `args` make it long enough to delay firing. */
  toResumable?(args: Args, config: TransitionConfig): ResumableTransition<Result> | undefined;
}

/** Changes records in one transaction. */
export interface Command<Input extends unknown[], Args, Result>
  extends Parser<Input, Args>,
    Transactional<Args, Result> {
  readonly kind: "command";
  /** The index in the input of the options that may contain the caller's database `client`. */
  readonly clientOptionsIndex?: number;
  /** `parse` generates trigger names, which are released if the command fails. */
  readonly generatesNames?: true;
  run(changeSet: ChangeSet, args: Args, config: TransitionConfig): Result;
}

/** Reads records from one consistent state. */
export interface Query<Input extends unknown[], Args, Result> extends Parser<Input, Args>, Transactional<Args, Result> {
  readonly kind: "query";
  run(view: RecordView, args: Args, config: TransitionConfig): Result;
}

/** Reads from the store outside any transaction, so `Transaction` does not offer it. */
export interface Listing<Input extends unknown[], Args, Result> extends Parser<Input, Args> {
  readonly kind: "listing";
  run(store: JobStore, args: Args, getStatus: () => SchedulerStatus): Promise<Result>;
}

export type Operation =
  Command<unknown[], unknown, unknown> | Query<unknown[], unknown, unknown> | Listing<unknown[], unknown, unknown>;

export function defineCommand<Input extends unknown[], Args, Result>(
  definition: Omit<Command<Input, Args, Result>, "kind">,
): Command<Input, Args, Result> {
  return { kind: "command", ...definition };
}

export function defineQuery<Input extends unknown[], Args, Result>(
  definition: Omit<Query<Input, Args, Result>, "kind">,
): Query<Input, Args, Result> {
  return { kind: "query", ...definition };
}

export function defineListing<Input extends unknown[], Args, Result>(
  definition: Omit<Listing<Input, Args, Result>, "kind">,
): Listing<Input, Args, Result> {
  return { kind: "listing", ...definition };
}
