import { fromJsonText } from "../../model/json.ts";
import type { AttemptError, FinishedFireRecord } from "../../model/records.ts";
import { toFireInfo } from "../../model/to-info.ts";
import type { AnyScheduler } from "../dependencies.ts";
import { getJobStatsCache } from "./job-stats-cache.ts";

const MAX_FIRES = 5000;
const MAX_GROUPS = 100;
const MAX_ADDED_JOBS = 10;
const MAX_FIRES_PER_ADDED_JOB = 100;

/** Ignores digits, so that messages that differ only in an id or a count share a group. */
function toGroupKey({ job, handler, errors }: FinishedFireRecord): string {
  const error = (fromJsonText(errors) as AttemptError[] | undefined)?.at(-1);
  return JSON.stringify([job ?? handler, error?.name, error?.code, error?.message.replaceAll(/\d+/g, "0")]);
}

/** Returns failed fires of the jobs that `listed` lacks, the rarest first, so that a job that fails often hides no other. */
async function listOmittedJobsFires(scheduler: AnyScheduler, listed: readonly FinishedFireRecord[]) {
  const listedJobs = new Set(listed.map(({ job }) => job));
  const { statsById } = await getJobStatsCache(scheduler).read();
  const jobs = [...statsById]
    .filter(([id, { failedFires }]) => failedFires > 0 && !listedJobs.has(id))
    .sort(([, a], [, b]) => a.failedFires - b.failedFires)
    .slice(0, MAX_ADDED_JOBS);
  const lists = jobs.map(([job]) => scheduler.store.list("failedFires", { job, limit: MAX_FIRES_PER_ADDED_JOB }));
  return (await Promise.all(lists)).flat();
}

export async function groupFailedFires(scheduler: AnyScheduler, job: string | undefined) {
  const records = await scheduler.store.list("failedFires", { job, limit: MAX_FIRES + 1 });
  const listed = records.slice(0, MAX_FIRES);
  if (records.length > MAX_FIRES && job === undefined) listed.push(...(await listOmittedJobsFires(scheduler, listed)));
  const newestFirst = listed.sort((a, b) => b.finishedAt - a.finishedAt);
  const groups = [...Map.groupBy(newestFirst, toGroupKey).values()].sort((a, b) => b.length - a.length);
  // Each job's largest group is selected before any job's second.
  const largestGroups = Map.groupBy(groups, ([fire]) => fire?.job ?? fire?.handler)
    .values()
    .map(([largest]) => largest);
  const selected = new Set(new Set([...largestGroups, ...groups]).values().take(MAX_GROUPS));
  return {
    more: records.length > MAX_FIRES || groups.length > MAX_GROUPS,
    items: groups
      .filter((group) => selected.has(group))
      .map((fires) => ({ ids: fires.map(({ id }) => id), latest: toFireInfo(fires[0] as FinishedFireRecord) })),
  };
}
