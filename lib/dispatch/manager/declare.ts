// Transitions that add, change and remove pools and launches, for `apply` and for single calls.
import { isDeepStrictEqual } from "node:util";
import type { Broker } from "../../brokers/broker.ts";
import { CitrineError } from "../../common/errors.ts";
import {
  applyDefinitions,
  assertSuccessorsFireable,
  type ChangeSet,
  DEFAULT_GROUP,
  diffJobFields,
  formatKey,
  type ParsedDefinitions,
  parseDefinitions,
  prefixErrorPath,
  type TransitionConfig,
  toId,
} from "../../extension.ts";
import { isMessageDriven, toSubscribeOptions } from "../agent.ts";
import type { DispatchChange, DispatchPlan } from "../info.ts";
import { JOB_FIELDS, LAUNCH_HANDLER, LAUNCH_RECORD_FIELDS, type ParsedLaunch, toLaunchDefinitions } from "../launch.ts";
import { computeExecutionId } from "../protocol.ts";
import { toLaunchMessage } from "./executions.ts";
import {
  getServersByPool,
  type LaunchRecord,
  launches,
  listLaunches,
  type PoolRecord,
  pools,
  requestRebalance,
} from "./records.ts";

export interface LaunchDeclaration {
  readonly record: LaunchRecord;
  /** The launch's job and triggers. */
  readonly definitions: ParsedDefinitions;
}

export interface DispatchEdit {
  readonly pools?: readonly PoolRecord[];
  readonly launches?: readonly LaunchDeclaration[];
  readonly removePools?: readonly string[];
  readonly removeLaunches?: readonly string[];
}

const EMPTY_DEFINITIONS: ParsedDefinitions = { jobs: [], triggers: [], calendars: {} };

/** Each launch is the `apply` source of its own job and triggers, whichever source or call changes the launch. */
const toSourceName = (launch: string): string => `launch ${launch}`;

export function toLaunchDeclaration(
  name: string,
  launch: ParsedLaunch,
  timeZone: string,
  source?: string,
): LaunchDeclaration {
  const { triggers: _, data, overlap, retry, onSuccess, onFailure, expectSuccessWithin, ping, ...fields } = launch;
  const revision = computeExecutionId(JSON.stringify([launch.mode, launch.agents])).slice(0, 13);
  return {
    record: { name, ...fields, revision, source },
    definitions: parseDefinitions(toLaunchDefinitions({ launches: { [name]: launch } }), timeZone),
  };
}

/** Returns `edit` plus the removal of the stored pools and launches of `source` that it does not declare. */
export function addRemovals(
  changeSet: ChangeSet,
  source: string,
  edit: Required<Pick<DispatchEdit, "pools" | "launches">>,
): DispatchEdit {
  const findUndeclared = (stored: (PoolRecord | LaunchRecord)[], declared: readonly { name: string }[]): string[] => {
    const names = new Set(declared.map(({ name }) => name));
    return stored.filter((record) => record.source === source && !names.has(record.name)).map(({ name }) => name);
  };
  const launchRecords = edit.launches.map(({ record }) => record);
  return {
    ...edit,
    removePools: findUndeclared(pools.list(changeSet), edit.pools),
    removeLaunches: findUndeclared(listLaunches(changeSet), launchRecords),
  };
}

export function applyEdit(changeSet: ChangeSet, edit: DispatchEdit, config: TransitionConfig): DispatchPlan {
  const { launches: declarations = [], removeLaunches = [], removePools = [] } = edit;
  const plan: DispatchPlan = { changes: [], unchanged: 0 };
  const addChange = (
    kind: "pool" | "launch",
    name: string,
    action: DispatchChange["action"],
    details: string[] = [],
  ) => {
    if (action === "change" && details.length === 0) plan.unchanged++;
    else plan.changes.push({ kind, group: DEFAULT_GROUP, name, action, details });
  };
  const applyJobAndTriggers = (name: string, definitions: ParsedDefinitions): void => {
    for (const change of applyDefinitions(changeSet, { definitions, source: toSourceName(name) }, config).changes) {
      if (change.kind === "trigger") plan.changes.push({ ...change, kind: "trigger" });
    }
  };

  const poolsByName = new Map(pools.list(changeSet).map((pool) => [pool.name, pool]));
  for (const pool of edit.pools ?? []) {
    const stored = poolsByName.get(pool.name);
    const hasSameServers = isDeepStrictEqual(stored?.servers, pool.servers);
    addChange("pool", pool.name, stored ? "change" : "add", stored && !hasSameServers ? ["servers"] : []);
    if (!hasSameServers || stored?.source !== pool.source) pools.put(changeSet, pool.name, pool);
    poolsByName.set(pool.name, pool);
  }
  // Check every launch before throwing, so that a remote store can batch the reads.
  const editedJobIds = new Set(
    [...declarations.map(({ record }) => record.name), ...removeLaunches].map((name) => toId(name)),
  );
  const [error] = declarations.flatMap((declaration) => [
    ...findMissingPool(declaration.record, poolsByName),
    ...findNameConflicts(changeSet, declaration, editedJobIds),
  ]);
  if (error) throw new CitrineError(error.code, error.message, { path: error.path });

  for (const name of removeLaunches) {
    if (!launches.get(changeSet, name)) continue;
    addChange("launch", name, "remove");
    launches.delete(changeSet, name);
    applyJobAndTriggers(name, EMPTY_DEFINITIONS);
    // A job that is still in use is kept, and no later edit revisits it. If it is not durable, the engine deletes it.
    const job = changeSet.get("jobs", toId(name));
    if (job?.source === toSourceName(name))
      changeSet.put("jobs", { ...job, definition: { ...job.definition, durable: false } });
  }
  for (const { record: launch, definitions } of declarations) {
    const { name } = launch;
    const stored = launches.get(changeSet, name);
    const changedFields = LAUNCH_RECORD_FIELDS.filter(
      (field) => stored && !isDeepStrictEqual(stored[field], launch[field]),
    );
    const storedJob = stored && changeSet.get("jobs", toId(name))?.definition;
    const changedJobFields = definitions.jobs
      .flatMap(({ definition }) => (storedJob ? diffJobFields(storedJob, definition) : []))
      .filter((field) => JOB_FIELDS.some((jobField) => jobField === field));
    addChange("launch", name, stored ? "change" : "add", [...changedFields, ...changedJobFields]);
    if (!stored || changedFields.length > 0 || stored.source !== launch.source) {
      launches.put(changeSet, name, launch, launch.asap ? "asap" : "scheduled");
    }
    applyJobAndTriggers(name, definitions);
  }
  // Checked after the loop, because this edit may also change the launch that a job names.
  for (const { record, definitions } of declarations)
    for (const job of definitions.jobs) assertSuccessorsFireable(changeSet, job, () => ["launches", record.name]);
  const launchByPool = new Map(
    removePools.length > 0 ? listLaunches(changeSet).map(({ pool, name }) => [pool, name]) : [],
  );
  for (const name of removePools.filter((pool) => poolsByName.has(pool))) {
    const launch = launchByPool.get(name);
    if (launch === undefined) pools.delete(changeSet, name);
    addChange("pool", name, launch ? "keep" : "remove", launch ? [`launch "${launch}" uses it`] : []);
  }
  if (plan.changes.some(({ action }) => action !== "keep")) requestRebalance(changeSet);
  return plan;
}

/** Cheaper than an error, which captures a stack trace. */
type Violation = Pick<CitrineError, "code" | "message"> & { path?: string[] };

function findMissingPool({ name, pool }: LaunchRecord, poolsByName: ReadonlyMap<string, PoolRecord>): Violation[] {
  if (poolsByName.has(pool)) return [];
  return [{ code: "NOT_FOUND", message: `Pool "${pool}" of launch "${name}" does not exist. Call setPool first.` }];
}

/** Finds the unrelated jobs and triggers that declaring the launch would overwrite. */
function findNameConflicts(
  changeSet: ChangeSet,
  { record: { name }, definitions }: LaunchDeclaration,
  editedJobIds: ReadonlySet<string>,
): Violation[] {
  const conflicts: string[] = [];
  const job = changeSet.get("jobs", toId(name));
  if (job && job.definition.handler !== LAUNCH_HANDLER) conflicts.push(`job ${formatKey(job.id)}`);
  for (const { id } of definitions.triggers) {
    const trigger = changeSet.get("triggers", id);
    if (trigger && !editedJobIds.has(trigger.definition.job ?? "")) conflicts.push(`trigger ${formatKey(id)}`);
  }
  return conflicts.map((conflict) => ({
    code: "ALREADY_EXISTS",
    message: `Launch "${name}" conflicts with the existing ${conflict}. Rename one of them.`,
    path: ["launches", name],
  }));
}

/** Throws at declaration time, rather than at fire time, if `broker` does not support an edited launch. */
export function assertBrokerSupport(changeSet: ChangeSet, edit: DispatchEdit, broker: Broker): void {
  const serversByPool = getServersByPool(changeSet);
  const affectedLaunches = edit.pools?.length
    ? listLaunches(changeSet)
    : (edit.launches ?? []).map(({ record }) => record);
  for (const launch of affectedLaunches) {
    try {
      const servers = (serversByPool.get(launch.pool) ?? []).slice(0, launch.asap ? 1 : undefined);
      broker.check(toLaunchMessage(launch, { executionId: "", expiresAt: changeSet.now }, servers));
      for (const agent of launch.agents) {
        if (isMessageDriven(agent)) broker.checkSubscription(toSubscribeOptions(agent.jmsQueueConfig, launch.name));
      }
    } catch (error) {
      throw prefixErrorPath(error, ["launches", launch.name], `launch "${launch.name}"`);
    }
  }
}
