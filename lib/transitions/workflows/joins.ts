// A job's `after`: it fires once when each of the listed jobs has succeeded since it last fired in this way.
import { hash } from "node:crypto";
import type { JobRecord } from "../../model/records.ts";
import type { UpstreamResultRecord } from "../../model/workflow-records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import type { RecordView } from "../../store/store.ts";

const toJoinId = (job: string, upstream: string): string =>
  hash("sha256", `${job}\n${upstream}`, "base64url").slice(0, 24);

/** Makes the `JoinRecord`s of `job` match `after`. An entry that stays keeps its success. */
export function replaceJoins(
  changeSet: ChangeSet,
  job: string,
  before: readonly string[] = [],
  after: readonly string[] = [],
): void {
  for (const upstream of new Set(before).difference(new Set(after))) changeSet.delete("joins", toJoinId(job, upstream));
  for (const upstream of after) {
    const id = toJoinId(job, upstream);
    if (!changeSet.get("joins", id)) changeSet.put("joins", { id, job, upstream });
    const upstreamJob = changeSet.get("jobs", upstream);
    if (upstreamJob && !upstreamJob.hasJoins) changeSet.put("jobs", { ...upstreamJob, hasJoins: true });
  }
}

export function listJoiningJobs(view: RecordView, upstream: string): string[] {
  return view.find("joinsByUpstream", upstream).map(({ job }) => job);
}

/** Records a success of `upstream`. Returns the jobs that must fire now, each with the successes in the order of its `after`. */
export function recordJoinSuccess(
  changeSet: ChangeSet,
  upstream: string,
  success: UpstreamResultRecord,
): [JobRecord, UpstreamResultRecord[]][] {
  return changeSet.find("joinsByUpstream", upstream).flatMap((join): [JobRecord, UpstreamResultRecord[]][] => {
    const job = changeSet.get("jobs", join.job);
    if (!job) return [];
    changeSet.put("joins", { ...join, success });
    const joins = (job.definition.after ?? []).flatMap((id) => changeSet.get("joins", toJoinId(job.id, id)) ?? []);
    const successes = joins.flatMap((each) => each.success ?? []);
    if (successes.length !== job.definition.after?.length) return [];
    for (const each of joins) changeSet.put("joins", { ...each, success: undefined });
    return [[job, successes]];
  });
}

/** Returns the jobs in the `after` of `job` that have not succeeded since it last fired in this way. */
export function listAwaitedJobs(view: RecordView, job: JobRecord): string[] {
  return (job.definition.after ?? []).filter((upstream) => !view.get("joins", toJoinId(job.id, upstream))?.success);
}
