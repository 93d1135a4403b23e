// What `enqueue` and `fire` share: `--data`, the creation of the fire, and `--wait`.
import { text as readText } from "node:stream/consumers";
import { assertAcceptsData } from "../../../lib/admin/routes/authorization.ts";
import type { SchedulerApi } from "../../../lib/client/api.ts";
import { CitrineError, getErrorMessage } from "../../../lib/common/errors.ts";
import { withConnection } from "../../connection/connection.ts";
import { findTarget, type Target } from "../../connection/target.ts";
import type { TargetOptions } from "../../options.ts";
import { printResult } from "../../output/output.ts";
import { waitForFire } from "./wait.ts";

export interface SubmitOptions extends TargetOptions {
  data?: string;
  wait?: boolean;
}

interface Submission {
  /** Returns the id of the fire. */
  createFire(scheduler: SchedulerApi, target: Target, data: unknown): Promise<string>;
  /** Returns the output without `--json` and `--wait`. */
  describeFire(fire: { fireId: string; label: string; isRunning: boolean }): string;
}

export async function submitFire(name: string, options: SubmitOptions, submission: Submission): Promise<void> {
  const data = await readData(options.data);
  // The wait uses its own connection, since this one may lock a state directory that a scheduler needs.
  const { target, fireId, isRunning } = await withConnection(options, "write", async (connection) => {
    const target = await findTarget(connection, name, options);
    if (data !== undefined) assertAcceptsData(target.kind === "job" ? target.job : target.explanation.trigger);
    const fireId = await submission.createFire(connection.scheduler, target, data);
    return { target, fireId, isRunning: await connection.isRunning() };
  });
  const fields = { kind: target.kind, ...target.key, fireId };
  if (options.wait) return waitForFire(fields, options, isRunning);
  await printResult(options, fields, submission.describeFire({ fireId, label: target.label, isRunning }));
}

async function readData(argument: string | undefined): Promise<unknown> {
  if (argument === undefined) return undefined;
  const json = argument === "-" ? await readText(process.stdin) : argument;
  try {
    return JSON.parse(json);
  } catch (cause) {
    const message = `--data must be JSON, quoted for the shell as in '{"id":7}': ${getErrorMessage(cause)}`;
    throw new CitrineError("INVALID_OPTION", message, { cause });
  }
}
