import type { PausedGroups } from "../../model/info.ts";
import { cloneJson } from "../../model/to-info.ts";
import { ChangeSet } from "../../store/change-set.ts";
import {
  pauseGroups,
  pauseTrigger,
  resumeAll,
  resumeGroups,
  resumeTrigger,
  setJobPaused,
} from "../../transitions/blocking/pause.ts";
import { defineCommand, defineListing, defineQuery } from "../operation.ts";
import { parseGroups, parseKey, parseNoInput } from "./parsers.ts";

export const pauseOperations = {
  pause: defineCommand({ parse: parseKey, run: pauseTrigger }),
  resume: defineCommand({ parse: parseKey, run: resumeTrigger }),
  /** Returns what `resume` would return, and changes nothing. */
  previewResume: defineQuery({
    parse: parseKey,
    run: (view, id, config) => resumeTrigger(new ChangeSet(view), id, config),
  }),
  pauseJob: defineCommand({ parse: parseKey, run: (changeSet, id) => setJobPaused(changeSet, id, true) }),
  resumeJob: defineCommand({ parse: parseKey, run: (changeSet, id) => setJobPaused(changeSet, id, false) }),

  /** Also pauses the triggers that are added to these groups later. */
  pauseGroup: defineCommand({
    parse: parseGroups,
    run: (changeSet, groups) => pauseGroups(changeSet, "triggers", groups),
  }),

  /** Returns whether a pause was removed. */
  resumeGroup: defineCommand({
    parse: parseGroups,
    run: (changeSet, groups) => resumeGroups(changeSet, "triggers", groups),
  }),

  pauseJobGroup: defineCommand({
    parse: parseGroups,
    run: (changeSet, groups) => pauseGroups(changeSet, "jobs", groups),
  }),
  resumeJobGroup: defineCommand({
    parse: parseGroups,
    run: (changeSet, groups) => resumeGroups(changeSet, "jobs", groups),
  }),
  pauseAll: defineCommand({ parse: parseNoInput, run: (changeSet) => pauseGroups(changeSet, "triggers", {}) }),

  /** Removes every pause of groups. A trigger or a job that was paused by name stays paused. */
  resumeAll: defineCommand({ parse: parseNoInput, run: resumeAll }),

  pausedGroups: defineListing({
    parse: parseNoInput,
    run: async (store): Promise<PausedGroups[]> =>
      (await store.list("pauses")).map(({ of, groups }) => cloneJson({ of, groups })),
  }),
};
