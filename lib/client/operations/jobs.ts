import { validateFields } from "../../common/validation.ts";
import type { JobInfo, Page } from "../../model/info.ts";
import { parseDefinitionList, parseJob } from "../../model/input/definitions.ts";
import type { JobInput } from "../../model/input/inputs.ts";
import type { Key } from "../../model/keys.ts";
import { toJobInfo } from "../../model/to-info.ts";
import { assertConsistentJobs, assertSuccessorsFireable, declareJobs } from "../../transitions/jobs/declare.ts";
import { removeJobs } from "../../transitions/triggers/remove.ts";
import { defineCommand, defineListing, defineQuery } from "../operation.ts";
import {
  DECLARE_FIELDS,
  type DeclareOptions,
  type Filter,
  listPage,
  type Paging,
  parseFilter,
  parseKey,
  parseNoInput,
  parsePageQuery,
  toIds,
} from "./parsers.ts";

export const jobOperations = {
  addJob: defineCommand({
    clientOptionsIndex: 1,
    parse(_, input: JobInput | readonly JobInput[], options: DeclareOptions = {}) {
      validateFields(options, DECLARE_FIELDS, "addJob's options");
      const jobs = Array.isArray(input) ? parseDefinitionList(input, "job", parseJob) : [parseJob(input as JobInput)];
      return { jobs, isArray: Array.isArray(input), replace: options.replace };
    },
    run(changeSet, { jobs, isArray, replace }) {
      declareJobs(changeSet, jobs, { replace });
      assertConsistentJobs(changeSet, jobs, (id) => (isArray ? ["jobs", jobs.findIndex((job) => job.id === id)] : []));
      for (const [index, job] of jobs.entries())
        assertSuccessorsFireable(changeSet, job, () => (isArray ? ["jobs", index] : []));
    },
  }),

  /** Also unschedules their triggers. Returns whether any of the jobs existed. */
  removeJob: defineCommand({
    parse: (_, keys: Key | readonly Key[]) => toIds(keys),
    run: (changeSet, ids, config) => removeJobs(changeSet, ids, config) > 0,
  }),

  getJob: defineQuery({
    parse: parseKey,
    run(view, id): JobInfo | undefined {
      const job = view.get("jobs", id);
      return job && toJobInfo(job);
    },
  }),

  hasJob: defineQuery({ parse: parseKey, run: (view, id) => view.get("jobs", id) !== undefined }),

  listJobs: defineListing({
    parse: (_, query: Filter & Paging = {}) => parsePageQuery(query),
    async run(store, query): Promise<Page<JobInfo>> {
      const { items, next } = await listPage(store, "jobs", query);
      return { items: items.map(toJobInfo), next };
    },
  }),

  countJobs: defineListing({
    parse: (_, filter: Filter = {}) => parseFilter(filter),
    run: (store, filter) => store.count("jobs", filter),
  }),

  jobGroups: defineListing({ parse: parseNoInput, run: (store) => store.listGroups("jobs") }),
};
