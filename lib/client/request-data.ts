// A request from another process, such as that of `citrine enqueue`, was parsed without this process's schemas.
import type { ParsedFire } from "../model/input/enqueue-input.ts";
import { type TypedJob, withValidData } from "../model/input/typed-job.ts";
import { toKey } from "../model/keys.ts";
import type { Request } from "./api.ts";

function listFires({ name, args }: Request): Pick<ParsedFire, "job" | "data">[] {
  if (name === "enqueue" || name === "enqueueMany") return [args].flat() as ParsedFire[];
  if (name !== "fireJob") return [];
  const { id, data } = args as Pick<ParsedFire, "id" | "data">;
  return [{ job: id, data }];
}

/** Rejects with INVALID_DATA if `request` creates a fire whose data does not match the schema of its job. */
export async function validateRequestData(request: Request, typedJobs: ReadonlyMap<string, TypedJob>): Promise<void> {
  if (typedJobs.size === 0) return;
  const inputs = listFires(request).map(({ job, data }) => ({ job: toKey(job), data: data && JSON.parse(data) }));
  await withValidData(undefined, inputs, typedJobs, (index) =>
    request.name === "enqueueMany" ? ["fires", index] : [],
  );
}
