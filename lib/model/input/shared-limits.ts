import type { InputPath } from "../../common/errors.ts";
import { createInputError } from "../../common/validation.ts";
import { formatKey } from "../keys.ts";
import type { RateLimit } from "../records.ts";
import type { ParsedJob } from "./definitions.ts";

type LimitField = "concurrency" | "rateLimit";

/** Throws if one of `jobs` declares a shared limit with other values than another does, or one that `findStoredJobs` returns. */
export function assertConsistentLimits(
  jobs: readonly ParsedJob[],
  getPath: (id: string) => InputPath,
  findStoredJobs: (field: LimitField, name: string) => readonly ParsedJob[] = () => [],
): void {
  const formatValues = ({ max, per, by }: Partial<RateLimit> = {}): string =>
    `max ${max}${per === undefined ? "" : ` per ${per} ms`}${by === undefined ? "" : " by a key"}`;
  for (const field of ["concurrency", "rateLimit"] as const) {
    for (const [name, members] of Map.groupBy(jobs, (job) => job.definition.policy?.[field]?.name)) {
      if (name === undefined) continue;
      const getValues = (job: ParsedJob): string => formatValues(job.definition.policy?.[field]);
      const [first] = members as [ParsedJob];
      const isDifferent = (job: ParsedJob): boolean => getValues(job) !== getValues(first);
      const declared = members.find(isDifferent);
      const [job, other] = declared ? [declared, first] : [first, findStoredJobs(field, name).find(isDifferent)];
      if (!other) continue;
      throw createInputError(
        [...getPath(job.id), field],
        `Job ${formatKey(job.id)} sets the ${field} named "${name}" to ${getValues(job)}, but job ${formatKey(other.id)} sets it to ${getValues(other)}. Use the same values, and change a shared limit for all of its jobs in one call.`,
      );
    }
  }
}
