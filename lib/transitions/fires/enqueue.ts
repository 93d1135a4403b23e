import { CitrineError, type InputPath } from "../../common/errors.ts";
import { cloneFire, compactNewFire } from "../../model/clone.ts";
import type { ParsedFire } from "../../model/input/enqueue-input.ts";
import { formatKey } from "../../model/keys.ts";
import type { JobRecord } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { DAY } from "../../time/zone/civil.ts";
import { assertLimitKeys } from "../blocking/limits.ts";
import { assertFireable } from "../lookups.ts";
import { addEdges, assertFiresExist, evaluateDependencies } from "../workflows/dependencies.ts";
import { createJobFire } from "./create.ts";
import { cancelDependant } from "./finish.ts";

const KEY_RETENTION_MS = DAY;

/** Returns the id of each fire, which is that of an earlier fire if a key matched. `getPath` locates an input in errors. */
export function enqueueFires(
  changeSet: ChangeSet,
  inputs: readonly ParsedFire[],
  getPath: (index: number) => InputPath,
): string[] {
  const jobs = inputs.map((input) => changeSet.get("jobs", input.job));
  return inputs.map((input, index) => {
    const job = jobs[index];
    if (!job) {
      throw new CitrineError(
        "NOT_FOUND",
        `There is no job ${formatKey(input.job)}. Check the name, or store the job first, with addJob or the jobs option of Scheduler.open.`,
        { path: [...getPath(index), "job"] },
      );
    }
    if (job.definition.policy) assertLimitKeys(job, input.data, getPath(index));
    if (job.definition.options !== undefined) assertFireable(job, [...getPath(index), "job"]);
    if (input.dependsOn) assertFiresExist(changeSet, input.dependsOn, getPath(index));
    return createFireOnce(changeSet, input.key, () =>
      input.debounce
        ? debounceFire(changeSet, job, input, input.debounce)
        : insertFire(changeSet, job, input, input.delay),
    );
  });
}

/** Returns the id of the fire that has the idempotency key `key`, or else the one that `createFire` returns. */
export function createFireOnce(changeSet: ChangeSet, key: string | undefined, createFire: () => string): string {
  if (key === undefined) return createFire();
  const duplicate = changeSet.get("fireKeys", key);
  if (duplicate && duplicate.purgeAt > changeSet.now) return duplicate.fire;
  const id = createFire();
  changeSet.put("fireKeys", { id: key, fire: id, purgeAt: changeSet.now + KEY_RETENTION_MS });
  return id;
}

function insertFire(changeSet: ChangeSet, job: JobRecord, input: ParsedFire, delay = 0): string {
  const fire = createJobFire(job, input.id, input.at ?? changeSet.now + delay);
  fire.cause = "enqueue";
  fire.priority = input.priority;
  fire.data = input.data;
  fire.dueAt = fire.scheduledAt;
  fire.delay = input.at === undefined ? delay : undefined;
  fire.trace = input.traceParent === undefined ? undefined : { producer: input.traceParent };
  if (input.dependsOn) addEdges(changeSet, fire, input.dependsOn, input.onDependencyFailure);
  const failure = input.dependsOn && evaluateDependencies(changeSet, fire);
  if (failure) cancelDependant(changeSet, fire, failure);
  else changeSet.put("fires", compactNewFire(fire));
  return fire.id;
}

/** Updates the key's fire if that has not started, and otherwise enqueues a new one. */
function debounceFire(
  changeSet: ChangeSet,
  job: JobRecord,
  input: ParsedFire,
  { key, wait, maxWait }: NonNullable<ParsedFire["debounce"]>,
): string {
  const { now } = changeSet;
  const record = changeSet.get("fireKeys", key);
  const stored = record && changeSet.get("fires", record.fire);
  const fire =
    stored?.node === undefined && stored?.attempt === 1 && stored.waitingFor === undefined ? stored : undefined;
  const deadline = fire ? record?.deadline : maxWait === undefined ? undefined : now + maxWait;
  const dueAt = Math.min(now + wait, deadline ?? Infinity);
  const delay = Math.max(0, dueAt - now);
  const id = fire?.id ?? insertFire(changeSet, job, input, delay);
  if (fire) {
    changeSet.put(
      "fires",
      cloneFire(fire, {
        data: input.data,
        priority: input.priority,
        scheduledAt: dueAt,
        dueAt,
        delay,
        blockedBy: undefined,
      }),
    );
  }
  changeSet.put("fireKeys", { id: key, fire: id, deadline, purgeAt: now + delay + KEY_RETENTION_MS });
  return id;
}
