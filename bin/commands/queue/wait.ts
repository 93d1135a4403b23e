// `--wait`: streams the log of a fire, across restarts of the scheduler, and reports its outcome.
import { constants } from "node:os";
import type { FireOutcome } from "../../../lib/admin/fire-outcome.ts";
import { CitrineError, getErrorMessage } from "../../../lib/common/errors.ts";
import type { HistoryEntry } from "../../../lib/model/info.ts";
import { LOG_STREAMS } from "../../../lib/run-logs/format.ts";
import { withReconnect } from "../../connection/connection.ts";
import type { Connection } from "../../connection/types.ts";
import { EXIT_CODES } from "../../exit-codes.ts";
import type { StoreOptions } from "../../options.ts";
import { LogPrinter } from "../../output/log-printer.ts";
import { printResult, printText, printToStderr, printWarning } from "../../output/output.ts";
import { LogCursor } from "../inspect/log-cursor.ts";

/** The interval at which the log is read. The end of the fire is noticed at once. */
const POLL_TIMEOUT_MS = 200;
const LIVENESS_CHECK_INTERVAL_MS = 10_000;
/** A shell reports a process that a signal terminated as this plus the signal's number. */
const SIGNAL_EXIT_CODE_BASE = 128;

type FinalOutcome = FireOutcome & { exitCode: number };

/** `--json` prints `fields` beside the outcome. Unless `isRunning`, throws instead of waiting for a scheduler to start. */
export async function waitForFire(
  fields: { fireId: string },
  options: StoreOptions,
  isRunning: boolean,
): Promise<void> {
  const { fireId } = fields;
  let hasWarned = false;
  let nextCheckMs = 0;
  let logProblem: unknown;
  let readError: string | undefined;
  // Standard output has only what a pipeline expects: the command's own, the result, or the JSON.
  const printer = new LogPrinter(options.json ? LOG_STREAMS : ["stderr", "log"]);
  const cursor = new LogCursor(fireId);
  const printNewOutput = (connection: Connection) =>
    cursor.readStored(connection, (chunks) => printer.printChunks(chunks));
  const readOutcome = async (connection: Connection): Promise<FinalOutcome | undefined> => {
    do {
      const outcome = await connection.waitForOutcome(fireId, isRunning ? POLL_TIMEOUT_MS : 0);
      // A log that cannot be read must not hide the outcome.
      readError = await printNewOutput(connection).then(() => undefined, getErrorMessage);
      if (outcome.state !== "pending" && outcome.state !== "running") {
        const [entry] = await connection.scheduler.history({ fire: fireId, limit: 1 });
        logProblem = entry?.detail?.logProblem ?? readError;
        return { ...outcome, exitCode: getExitCode(outcome, entry) };
      }
      if (!isRunning) {
        const message = `No scheduler is running, so --wait has no result. Fire "${fireId}" stays queued until citrine run.`;
        throw new CitrineError("NO_SCHEDULER", message);
      }
      if (hasWarned || (connection.isLive && performance.now() < nextCheckMs)) continue;
      nextCheckMs = performance.now() + LIVENESS_CHECK_INTERVAL_MS;
      if (await connection.isRunning()) continue;
      hasWarned = true;
      printWarning(`No scheduler is running any more. Waiting for one to finish fire "${fireId}".`);
    } while (connection.isLive);
    return undefined;
  };
  if (isRunning && process.stderr.isTTY) printToStderr(`Waiting for fire "${fireId}".`);
  const outcome = await withReconnect(options, readOutcome);
  await printer.endLines();
  if (logProblem) printWarning(`The log of fire "${fireId}" is incomplete: ${logProblem}`);
  process.exitCode = outcome.exitCode;
  if (options.json) return printResult(options, { ...fields, ...outcome }, "");
  const { state, result, error, message } = outcome;
  if (state === "failed") printToStderr(`citrine: Fire "${fireId}" failed: ${error?.message}`);
  else if (state === "cancelled") printToStderr(`citrine: Fire "${fireId}" was cancelled: ${message}`);
  else if (message !== undefined) printWarning(`Fire "${fireId}" succeeded, but its result was not stored: ${message}`);
  // The result of a command repeats the last line of its output.
  else if (result !== undefined && !printer.printedStreams.has("stdout"))
    await printText(typeof result === "string" ? result : JSON.stringify(result));
}

/** A command job notes its exit code or signal in the history entry of each attempt. */
function getExitCode({ state }: FireOutcome, entry: HistoryEntry | undefined): number {
  if (state === "succeeded") return 0;
  const { exitCode, signal } = (state === "failed" && entry?.detail) || {};
  if (Number.isInteger(exitCode) && Number(exitCode) > 0 && Number(exitCode) < 256) return Number(exitCode);
  const signalNumber = constants.signals[signal as NodeJS.Signals];
  return signalNumber ? SIGNAL_EXIT_CODE_BASE + signalNumber : EXIT_CODES.failed;
}
