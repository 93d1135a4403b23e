import { type Key, toId } from "../../model/keys.ts";
import type { RecordView } from "../../store/store.ts";
import { BlockChecker } from "../../transitions/blocking/block-checker.ts";
import { describePause } from "../../transitions/blocking/pause.ts";

const MAX_CHECKED_TRIGGERS = 100;

/** For each job, describes any pause other than its own: of a group, or of its triggers. */
export function describeOtherPauses(view: RecordView, jobs: readonly Key[]): (string | undefined)[] {
  const checker = new BlockChecker(view);
  return jobs.map((key) => {
    const id = toId(key, "job");
    const record = view.get("jobs", id);
    const job = record && { ...record, paused: undefined };
    const triggers = view.find("triggersByJob", id, MAX_CHECKED_TRIGGERS);
    const groupPause = [{ id }, ...triggers]
      .values()
      .flatMap((each) => [checker.getInheritedPauseReason(each.id, job)])
      .find(Boolean);
    if (groupPause) return describePause(view, groupPause);
    const pausedCount = triggers.filter((trigger) => trigger.paused).length;
    if (pausedCount === 0) return undefined;
    const prefix = triggers.length === MAX_CHECKED_TRIGGERS ? "at least " : "";
    return `${prefix}${pausedCount} of its triggers ${pausedCount === 1 ? "is" : "are"} paused`;
  });
}
