// Turns the table of operations into methods. `Scheduler`, `Transaction` and remote clients all get theirs from here.

import { createInputError, formatValue } from "../common/validation.ts";
import type { Handlers, Untyped } from "../model/fire.ts";
import type { Explanation, FireExplanation, FireInfo, Page, Plan, Scheduled } from "../model/info.ts";
import type { FireInput, ParsedFire } from "../model/input/enqueue-input.ts";
import type { Definitions, JobInput, TriggerInput } from "../model/input/inputs.ts";
import type { FireId, JobData, JobResult } from "../model/input/typed-job.ts";
import type { Key } from "../model/keys.ts";
import { isTracing, traceEnqueue } from "../runtime/tracing.ts";
import type { TransactOptions } from "../store/store.ts";
import { getHostTimeZone } from "../time/zone/zone.ts";
import type { Operation, ParseContext } from "./operation.ts";
import { calendarOperations } from "./operations/calendars.ts";
import type { EnqueueOptions, FireFilter } from "./operations/fires.ts";
import { fireOperations } from "./operations/fires.ts";
import { historyOperations } from "./operations/history.ts";
import { jobOperations } from "./operations/jobs.ts";
import { logOperations } from "./operations/logs.ts";
import type { DeclareOptions, Paging } from "./operations/parsers.ts";
import { pauseOperations } from "./operations/pauses.ts";
import { scheduleOperations } from "./operations/schedule.ts";
import { triggerOperations } from "./operations/triggers.ts";
import { TriggerNameGenerator } from "./trigger-names.ts";

type Operations = typeof jobOperations &
  typeof triggerOperations &
  typeof fireOperations &
  typeof pauseOperations &
  typeof calendarOperations &
  typeof historyOperations &
  typeof logOperations &
  typeof scheduleOperations;

export type OperationName = keyof Operations;

const OPERATIONS = {
  ...jobOperations,
  ...triggerOperations,
  ...fireOperations,
  ...pauseOperations,
  ...calendarOperations,
  ...historyOperations,
  ...logOperations,
  ...scheduleOperations,
} satisfies Operations as Record<OperationName, Operation>;

/** One call of an operation, with validated arguments. It is plain data. */
export interface Request {
  readonly name: OperationName;
  readonly args: unknown;
}

export function getOperation(name: OperationName): Operation {
  if (Object.hasOwn(OPERATIONS, name)) return OPERATIONS[name];
  throw createInputError(
    ["name"],
    `There is no operation ${formatValue(name)}. Use the same release of Citrine in both processes.`,
  );
}

type Method<O> = O extends { parse(context: never, ...input: infer Input): unknown; run(...args: never): infer Result }
  ? (...input: Input) => Promise<Awaited<Result>>
  : never;

type Methods<Kind extends Operation["kind"]> = {
  [Name in keyof Operations as Operations[Name]["kind"] extends Kind ? Name : never]: Method<Operations[Name]>;
};

/** `data` is optional if the job accepts an empty object. */
type DataArguments<Data, Options> =
  Record<never, never> extends Data ? [data?: Data, options?: Options] : [data: Data, options?: Options];

/** The methods whose types depend on the scheduler's handlers or on a typed job. */
interface TypedMethods<H extends Handlers> {
  /** Stores jobs. An existing job keeps its triggers, its pause and its saved data. */
  addJob(input: JobInput<H> | readonly JobInput<H>[], options?: DeclareOptions): Promise<void>;
  /** Stores a trigger, or an array of them atomically. Redeclaring an unchanged trigger changes nothing. */
  schedule<Job extends Key = Key>(
    trigger: TriggerInput<H, Job, NoInfer<JobData<Job>>>,
    options?: DeclareOptions,
  ): Promise<Scheduled>;
  schedule<Job extends Key = Key>(
    triggers: readonly TriggerInput<H, Job, NoInfer<JobData<Job>>>[],
    options?: DeclareOptions,
  ): Promise<Scheduled[]>;
  /** Stores a fire of a job, and returns its id once it is durable. */
  enqueue<Job extends Key>(
    job: Job,
    ...input: DataArguments<JobData<Job>, EnqueueOptions>
  ): Promise<FireId<JobResult<Job>, JobData<Job>>>;
  /** Stores all of the fires or none, and returns their ids in order. */
  enqueueMany<const Jobs extends readonly Key[]>(
    fires: { readonly [Index in keyof Jobs]: FireInput<Jobs[Index], NoInfer<JobData<Jobs[Index]>>> },
    options?: Pick<TransactOptions, "client">,
  ): Promise<{ -readonly [Index in keyof Jobs]: FireId<JobResult<Jobs[Index]>, JobData<Jobs[Index]>> }>;
  /** Runs a job once, even if it is paused. Returns the fire's id. */
  fireJob<Job extends Key>(
    job: Job,
    options?: { data?: NoInfer<JobData<Job>>; key?: string | undefined },
  ): Promise<FireId<JobResult<Job>, JobData<Job>>>;
  /** Finds a fire in any state, for as long as it is retained. */
  getFire<Result = Untyped, Data = unknown>(id: FireId<Result, Data>): Promise<FireInfo<Result, Data> | undefined>;
  /** Makes what `source` has declared match `definitions`, and changes nothing else. */
  apply(definitions: Definitions<H>, options?: { source?: string }): Promise<Plan>;
  /** Returns what `apply` would do. */
  plan(definitions: Definitions<H>, options?: { source?: string }): Promise<Plan>;
}

/** The commands and queries, which a transaction also offers. Each is atomic. */
export interface TransactionApi<H extends Handlers = Handlers>
  extends Omit<Methods<"command" | "query">, keyof TypedMethods<H>>,
    TypedMethods<H> {}

export interface SchedulerApi<H extends Handlers = Handlers>
  extends TransactionApi<H>,
    Omit<Methods<"listing">, "explain" | "listFires"> {
  /** Returns a page of fires. Without `state`, it lists the pending and running ones. */
  listFires<Job extends Key = Key>(
    query?: FireFilter<Job> & Paging,
  ): Promise<Page<FireInfo<JobResult<Job>, JobData<Job>>>>;
  /** Describes a trigger's schedule, its last run, and when and why it will or will not run next. */
  explain(trigger: Key): Promise<Explanation>;
  /** Describes the state of a fire, or a job's fires, and names any pause or limit that they wait for. */
  explain(target: { fire: string } | { job: Key }): Promise<FireExplanation>;
}

/** Where methods send their requests. */
export interface RequestExecutor extends ParseContext {
  execute(request: Request, options?: TransactOptions): Promise<unknown>;
}

async function callOperation(
  executor: RequestExecutor,
  context: ParseContext,
  name: OperationName,
  input: unknown[],
): Promise<unknown> {
  const operation = OPERATIONS[name];
  const parsed = operation.parse(context, ...input);
  // Most operations parse synchronously, and so reach the store in the order of the calls.
  const args = parsed instanceof Promise ? await parsed : parsed;
  const optionsIndex = operation.kind === "command" ? operation.clientOptionsIndex : undefined;
  const client = optionsIndex === undefined ? undefined : (input[optionsIndex] as TransactOptions | undefined)?.client;
  const options = client === undefined ? undefined : { client };
  if ((name === "enqueue" || name === "enqueueMany") && isTracing()) {
    return traceEnqueue([args as ParsedFire].flat(), (fires) =>
      executor.execute({ name, args: name === "enqueue" ? fires[0] : fires }, options),
    );
  }
  return executor.execute({ name, args }, options);
}

/** Adds to `target` a method for each operation of these kinds. */
export function defineApiMethods<Target extends object>(
  target: Target,
  kinds: readonly Operation["kind"][],
  getExecutor: (self: Target) => RequestExecutor,
): void {
  for (const [name, operation] of Object.entries(OPERATIONS) as [OperationName, Operation][]) {
    if (!kinds.includes(operation.kind)) continue;
    const generatesNames = operation.kind === "command" && operation.generatesNames;
    const method = function (this: Target, ...input: unknown[]): Promise<unknown> {
      const executor = getExecutor(this);
      if (!generatesNames) return callOperation(executor, executor, name, input);
      const { timeZone, typedJobs } = executor;
      return executor.names.withRollback((names) =>
        callOperation(executor, { timeZone, names, typedJobs }, name, input),
      );
    };
    Object.defineProperty(target, name, { value: method, writable: true, configurable: true });
  }
}

/** Returns the API of a scheduler in another process. `send` must deliver each request to its `execute` method. */
export function createRemoteApi(
  send: (request: Request) => Promise<unknown>,
  timeZone: string = getHostTimeZone(),
): SchedulerApi {
  const executor: RequestExecutor = {
    timeZone,
    names: new TriggerNameGenerator(),
    typedJobs: new Map(),
    execute: send,
  };
  const api = {} as SchedulerApi;
  defineApiMethods(api, ["command", "query", "listing"], () => executor);
  return api;
}
