// A run that hangs or crashes has no output in its history entry, and nor has one that only calls `fire.log`.
import { listLogs, parseCursor, readLog } from "../run-logs/reader.ts";
import type { RunLogStore } from "../store/run-log-store.ts";
import { withTimeout } from "../time/clock/timeout.ts";
import type { Alert } from "../transitions/monitoring/alerts.ts";
import { trimOutput } from "../transitions/monitoring/causes.ts";

const READ_TIMEOUT_MS = 5000;

/** Adds the end of the run's log to an alert that has no output. A log that cannot be read must not block the alert. */
export async function addLogTail(alert: Alert, logs: RunLogStore | undefined): Promise<Alert> {
  const { cause } = alert.incident;
  if (!logs || cause.fire === undefined || cause.output !== undefined) return alert;
  const signal = AbortSignal.timeout(READ_TIMEOUT_MS);
  const reading = readLogTail(logs, cause.fire, signal).catch(() => undefined);
  const output = await withTimeout(reading, READ_TIMEOUT_MS, () => undefined);
  return { ...alert, incident: { ...alert.incident, cause: { ...cause, output } } };
}

async function readLogTail(logs: RunLogStore, fire: string, signal: AbortSignal): Promise<string | undefined> {
  const [latest] = await listLogs(logs, { fire, limit: 1 });
  if (!latest) return undefined;
  let tail = "";
  for (let after: string | undefined; ;) {
    signal.throwIfAborted();
    const page = await readLog(logs, fire, latest.attempt, parseCursor(after));
    tail = trimOutput(tail + page.chunks.map(({ text }) => text).join(""));
    if (page.isComplete) return tail.trimEnd();
    after = page.next;
  }
}
