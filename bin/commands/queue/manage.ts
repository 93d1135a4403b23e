// `retry`, `cancel` and `delete`, which select fires in the same way.
import { requireFire } from "../../../lib/admin/fire-outcome.ts";
import { CitrineError } from "../../../lib/common/errors.ts";
import { formatList, pluralize } from "../../../lib/common/format.ts";
import type { FireState } from "../../../lib/model/records.ts";
import { withConnection } from "../../connection/connection.ts";
import { findRemovedJob, findTarget } from "../../connection/target.ts";
import type { Connection } from "../../connection/types.ts";
import { EXIT_CODES } from "../../exit-codes.ts";
import type { FireStateOptions } from "../../options.ts";
import { printResult, printWarning } from "../../output/output.ts";

interface SelectionOptions extends FireStateOptions {
  job?: string;
  all?: boolean;
}

interface Action {
  operation: "retryFires" | "cancelFires" | "deleteFires";
  pastTense: string;
  /** The states of the fires to which it applies. */
  states: FireState[];
}

export const retryFires = createCommand({
  operation: "retryFires",
  pastTense: "Retried",
  states: ["failed", "cancelled"],
});

export const cancelFires = createCommand({
  operation: "cancelFires",
  pastTense: "Cancelled",
  states: ["pending", "running"],
});

export const deleteFires = createCommand({
  operation: "deleteFires",
  pastTense: "Deleted",
  states: ["pending", "succeeded", "failed", "cancelled"],
});

function createCommand(action: Action) {
  return async (ids: string[], options: SelectionOptions): Promise<void> => {
    const hasFilter = options.job !== undefined || options.all === true;
    if (hasFilter === ids.length > 0 || (!hasFilter && options.fireState))
      throw new CitrineError(
        "INVALID_ARGUMENT",
        "Pass either fire ids, or --job JOB or --all with an optional state flag.",
      );
    const count = await withConnection(options, "write", async (connection) => {
      const selection = hasFilter ? await resolveFilter(connection, options) : await selectIds(connection, ids, action);
      const count = await connection.scheduler[action.operation](selection);
      if (action.operation === "retryFires" && count > 0 && !(await connection.isRunning()))
        printWarning("No scheduler is running, so the fires wait for the next citrine run.");
      return count;
    });
    if (count < new Set(ids).size) process.exitCode = EXIT_CODES.failed;
    await printResult(options, { count }, `${action.pastTense} ${pluralize(count, "fire")}.`);
  };
}

async function resolveFilter(connection: Connection, { job: name, group, fireState: state }: SelectionOptions) {
  if (name === undefined) return { state };
  const job = await findTarget(connection, name, { group, job: true }).then(
    ({ key }) => key,
    (error) => findRemovedJob(connection, name, { group }, error),
  );
  return { job, state };
}

/** Throws if an id is unknown, and omits each fire whose state the action does not apply to. */
async function selectIds({ scheduler }: Connection, ids: string[], { states }: Action): Promise<string[]> {
  const selectedIds: string[] = [];
  for (const id of new Set(ids)) {
    const { state } = await requireFire(scheduler, id);
    if (states.includes(state)) selectedIds.push(id);
    else printWarning(`Fire "${id}" is unchanged: its state must be ${formatList(states, "or")}, and is ${state}.`);
  }
  return selectedIds;
}
