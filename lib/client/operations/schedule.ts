// Operations on the schedule as a whole.
import { validateFields } from "../../common/validation.ts";
import type { NodeInfo } from "../../model/info.ts";
import { parseDefinitionsYielding } from "../../model/input/definitions.ts";
import type { Definitions } from "../../model/input/inputs.ts";
import { validateName } from "../../model/keys.ts";
import { toNodeInfo } from "../../model/to-info.ts";
import type { JobStore } from "../../store/store.ts";
import {
  type ApplyArgs,
  applyDefinitions,
  planDefinitions,
  toResumableApply,
  toResumablePlan,
} from "../../transitions/apply/apply.ts";
import { clearSchedule } from "../../transitions/triggers/remove.ts";
import { defineCommand, defineListing, defineQuery, type ParseContext } from "../operation.ts";
import { precomputeDiff } from "../precompute-diff.ts";
import { parseNoInput } from "./parsers.ts";

const APPLY_FIELDS = new Set(["source"]);

async function parseApplyArgs(
  { timeZone }: ParseContext,
  definitions: Definitions,
  options: { source?: string } = {},
): Promise<ApplyArgs> {
  validateFields(options, APPLY_FIELDS, "apply's options");
  const source = validateName(options.source ?? "config", ["source"]);
  return { source, definitions: await parseDefinitionsYielding(definitions, timeZone) };
}

async function addDiff(store: JobStore, args: ApplyArgs): Promise<ApplyArgs> {
  if (store.capabilities.hasRemoteRecords) return args;
  return { ...args, diff: await precomputeDiff(store, args.definitions, args.source) };
}

export const scheduleOperations = {
  apply: defineCommand({
    parse: parseApplyArgs,
    prepare: addDiff,
    run: applyDefinitions,
    toResumable: toResumableApply,
  }),
  plan: defineQuery({ parse: parseApplyArgs, prepare: addDiff, run: planDefinitions, toResumable: toResumablePlan }),

  /** Deletes every job, trigger, calendar and pause. Running attempts continue to their end. */
  clear: defineCommand({ parse: parseNoInput, run: (changeSet, _, config) => clearSchedule(changeSet, config) }),

  /** The started schedulers of a cluster. */
  nodes: defineListing({
    parse: parseNoInput,
    run: async (store): Promise<NodeInfo[]> => (await store.list("nodes")).map(toNodeInfo),
  }),

  stats: defineListing({ parse: parseNoInput, run: (store) => store.getCounts() }),
};
