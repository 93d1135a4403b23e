import { z } from "zod";
import type { Key } from "../../model/keys.ts";

const MAX_PAGE_SIZE = 5000;
export const MAX_BATCH_SIZE = 5000;

export const noInput = z.strictObject({});

// A key goes in the query string or the body, because a URL path cannot contain a name such as "..".
export const key = z.strictObject({ name: z.string(), group: z.string().optional().describe("Default: DEFAULT.") });

export const jobReference = z.union([z.string(), key], "must name an existing job");

export const stringOrNumber = z.union([z.string(), z.number()], "must be a string or a number");

export const instant = stringOrNumber.describe("ISO 8601, or epoch milliseconds.");

export const requestId = z
  .string()
  .min(1)
  .optional()
  .describe("Within 24 hours, a request with the same target and id returns the first one's fire.");

const BOOLEANS = new Map<unknown, boolean>([
  ["true", true],
  ["false", false],
]);

export const queryBoolean = z.preprocess((value: boolean) => BOOLEANS.get(value) ?? value, z.boolean());

export const limit = z.coerce.number().int().min(1).max(MAX_PAGE_SIZE).default(100);

export const paging = { after: z.string().optional().describe("The `next` of the previous page."), limit };

export const jobFilter = {
  job: z.string().optional().describe("Filters by the name of a job."),
  jobGroup: z.string().optional().describe("The group of `job`."),
};

export function toOptionalKey(name: string | undefined, group: string | undefined): Key | undefined {
  return name === undefined ? undefined : { name, group };
}
