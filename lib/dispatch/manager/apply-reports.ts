import type { ChangeSet } from "../../extension.ts";
import type { ClaimAnswer } from "../protocol.ts";
import type { HostIdentity, Report } from "../report.ts";
import { recordClaim, recordScheduledResult } from "./executions.ts";
import { recordAcknowledgement, recordAsapResult, recordHeartbeat, recordHostOff } from "./hosts.ts";
import { executions, type HostRecord } from "./records.ts";

/** What to log and send after the commit. */
export interface ReportEffects {
  /** The hosts whose state changed. */
  readonly changedHosts: HostRecord[];
  /** The `scheduled-started` reports of executions that this store does not have. */
  readonly unknownStarts: Report[];
  readonly claimAnswers: { readonly to: HostIdentity; readonly answer: ClaimAnswer }[];
}

/** Reports may be delayed, duplicated and reordered. */
export function applyReports(changeSet: ChangeSet, reports: readonly Report[]): ReportEffects {
  const claimAnswers: ReportEffects["claimAnswers"] = [];
  const unknownStarts = reports.filter(
    (report) => report.type === "scheduled-started" && !executions.get(changeSet, report.executionId),
  );
  return {
    changedHosts: reports.flatMap((report) => applyReport(changeSet, report, claimAnswers) ?? []),
    unknownStarts,
    claimAnswers,
  };
}

/** Returns the host if its state changed. */
function applyReport(
  changeSet: ChangeSet,
  report: Report,
  claimAnswers: ReportEffects["claimAnswers"],
): HostRecord | undefined {
  switch (report.type) {
    case "host-on":
    case "host-heartbeat":
      return recordHeartbeat(changeSet, report);
    case "host-off":
      return recordHostOff(changeSet, report);
    case "asap-started":
    case "asap-stopped":
      recordAcknowledgement(changeSet, report);
      break;
    case "scheduled-started": {
      const { executionId, incarnation } = report;
      const granted = recordClaim(changeSet, report);
      if (report.claim)
        claimAnswers.push({ to: report, answer: { type: "claim-answer", executionId, incarnation, granted } });
      break;
    }
    case "agent-result":
      (report.runMode === "asap" ? recordAsapResult : recordScheduledResult)(changeSet, report);
      break;
  }
  return undefined;
}
