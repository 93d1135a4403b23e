import { CitrineError } from "../../../lib/common/errors.ts";
import { formatList, pluralize } from "../../../lib/common/format.ts";
import type { ResolvedStore } from "../../../lib/config/connections.ts";
import type { NodeInfo, StoreCounts } from "../../../lib/model/info.ts";
import { listLiveNodes } from "../../connection/activity.ts";
import { connectToOwner, withConnection } from "../../connection/connection.ts";
import { formatStoreName, locateStore, requireStore } from "../../connection/store.ts";
import type { Connection } from "../../connection/types.ts";
import { EXIT_CODES } from "../../exit-codes.ts";
import type { StoreOptions } from "../../options.ts";
import { formatName } from "../../output/format.ts";
import { printResult } from "../../output/output.ts";

interface Status {
  /** A scheduler is firing triggers, and reports no problem. */
  ok: boolean;
  running: boolean;
  problems: string[];
  /** The remaining fields are absent if the store cannot be read. */
  nodes?: NodeInfo[];
  counts?: StoreCounts;
  /** Over the last 24 hours. */
  failures?: { count: number; more: boolean; triggers: string[] };
}

const MAX_NAMED_TRIGGERS = 5;
/** Errors that describe the state of the scheduler, and not a mistake in the command. */
const UNHEALTHY_CODES = new Set(["SOCKET_FAILED", "NOT_RUNNING", "CLOSED", "STORE_UNAVAILABLE"]);

export default async function showStatus(options: StoreOptions): Promise<void> {
  const location = requireStore(await locateStore(options));
  const status = await readStatus(location, options).catch((error): Status => {
    if (!(error instanceof CitrineError && UNHEALTHY_CODES.has(error.code))) throw error;
    return { ok: false, running: false, problems: [error.message] };
  });
  if (!status.ok) process.exitCode = EXIT_CODES.failed;
  const store = formatStoreName(location);
  await printResult(options, { ...status, store }, formatStatus(status, store));
}

async function readStatus(location: ResolvedStore, options: StoreOptions): Promise<Status> {
  // With "write" access, an owner that does not respond is an error, and not a reason to read its files.
  const owner = await connectToOwner(location, "write");
  return owner ? queryStatus(owner) : withConnection(options, "read", queryStatus);
}

async function queryStatus({ scheduler, getHealth, isRunning, isEmbedded }: Connection): Promise<Status> {
  const health = await getHealth?.();
  // The reads below could wait for as long as the store fails.
  if (health?.store.problem) return { ok: false, running: health.state === "started", problems: health.problems };
  const running = await isRunning();
  // The owner of a shared directory removes failed nodes itself, whatever their leases say.
  const nodes = running ? await (health ? scheduler.nodes() : listLiveNodes(scheduler)) : [];
  const problems = [...(health?.problems ?? [])];
  if (!running && health) problems.push(`The process that owns the store is in the state "${health.state}".`);
  if (isEmbedded) problems.push("The directory has a lock, but no process serves its control socket.");
  const { failed } = await scheduler.summarizeFailures({ limit: MAX_NAMED_TRIGGERS });
  const triggers = failed.triggers.map(({ latest }) => formatName(latest.trigger));
  return {
    ok: running && problems.length === 0,
    running,
    problems,
    nodes,
    counts: await scheduler.stats(),
    failures: { count: failed.count, more: failed.more, triggers },
  };
}

function formatStatus({ ok, running, problems, nodes = [], counts, failures }: Status, store: string): string {
  const summary = running
    ? `A scheduler is running on ${store}, ${ok ? "and is healthy" : "but is unhealthy"}.`
    : counts
      ? `No scheduler is running on ${store}, so nothing fires. Start one with citrine run.`
      : `No scheduler responds on ${store}.`;
  const failureCount = failures && `${failures.more ? "at least " : ""}${pluralize(failures.count, "run")}`;
  const lines = [
    summary,
    ...problems.map((problem) => `Problem:   ${problem}`),
    ...nodes.map(({ host, pid }) => `Node:      ${host}, pid ${pid}`),
    counts && `Schedule:  ${pluralize(counts.jobs, "job")}, ${pluralize(counts.active, "active trigger")}`,
    counts && `Fires:     ${counts.running} ${running ? "running" : "awaiting recovery"}, ${counts.pending} pending`,
    failures?.count &&
      `Failed:    ${failureCount} in the last 24 hours, most recently of ${formatList(failures.triggers)}`,
  ];
  return lines.filter(Boolean).join("\n");
}
