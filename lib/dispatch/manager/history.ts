import type { HistoryRecord, RecordView } from "../../extension.ts";
import { type Report, type RunOutcome, type RunResult, truncateError } from "../report.ts";
import type { HostResult } from "./records.ts";

/** Most severe first. The outcome of a launch is the most severe outcome of its agents. */
const FAILURE_OUTCOMES: readonly RunOutcome[] = ["interrupted", "failed", "timed-out"];

export type HistoryOrigin = Pick<HistoryRecord, "trigger" | "job" | "retentionKey" | "fire" | "scheduledAt">;

export function toHostResult({ host, agents, startedAt, duration }: Report<RunResult>): HostResult {
  const failures = agents.filter(({ outcome }) => outcome !== "succeeded");
  const errors = failures.map(({ agentId, outcome, error }) => `${agentId} on ${host}: ${error ?? outcome}`);
  return {
    outcome: FAILURE_OUTCOMES.find((outcome) => failures.some((agent) => agent.outcome === outcome)) ?? "succeeded",
    startedAt,
    duration,
    error: errors.length > 0 ? truncateError(errors.join(" ")) : undefined,
    agents: agents.map(({ agentId, outcome }) => ({ agentId, outcome })),
  };
}

export function toHistoryRecord(
  { now }: RecordView,
  { host, executionId }: { readonly host: string; readonly executionId: string },
  { agents, ...result }: HostResult,
  origin: HistoryOrigin,
): HistoryRecord {
  const detail = JSON.stringify({ host, executionId, agents });
  return { sequence: 0, at: now, ...origin, ...result, message: `Ran on host "${host}".`, detail };
}
