import type { ChangeSet } from "../../../lib/store/change-set.ts";
import { pickRandom, type Random } from "./fake-disk.ts";
import { createFinishedFire, createHistoryEntry, createTrigger, START_TIME } from "./support.ts";

export type Change = (changeSet: ChangeSet) => void;

/** Returns a deterministic change. Between them, the changes use every table and every kind of journal reference. */
export function createRandomChange(random: Random): Change {
  const id = pickRandom(random, ["a", "b", "c", "grp/d", "e"]);
  const value = Math.floor(random() * 1e6);
  const data = `${value}`;
  const createFire = (fireData: string | undefined) => ({
    id,
    trigger: id,
    handler: "work",
    priority: 5,
    scheduledAt: value,
    attempt: 1,
    data: fireData,
  });
  return pickRandom<Change>(random, [
    (changeSet) => {
      changeSet.delete("removed", id);
      changeSet.put(
        "triggers",
        createTrigger(id, { definition: { ...createTrigger(id).definition, data }, saved: data }),
      );
    },
    (changeSet) => {
      const trigger = changeSet.get("triggers", id) ?? createTrigger(id);
      changeSet.put("triggers", {
        ...trigger,
        timesFired: trigger.timesFired + 1,
        previousFireTime: START_TIME + value,
      });
      changeSet.put("fires", { ...createFire(trigger.definition.data), node: "n" });
    },
    (changeSet) => {
      const fire = changeSet.get("fires", id);
      const state = value % 2 === 0 ? "failed" : "succeeded";
      changeSet.delete("fires", id);
      changeSet.put(
        state === "failed" ? "failedFires" : "completedFires",
        createFinishedFire(id, { state, data: fire?.data }),
      );
      changeSet.appendHistory(createHistoryEntry(id, { duration: value }));
    },
    (changeSet) => {
      const source = changeSet.get("failedFires", id) ?? changeSet.get("fires", id);
      changeSet.delete("failedFires", id);
      changeSet.put("fires", { ...createFire(source?.data ?? data), dueAt: value });
    },
    (changeSet) => {
      const trigger = changeSet.get("triggers", id) ?? createTrigger(id);
      changeSet.delete("triggers", id);
      changeSet.put("removed", { ...trigger, reason: "finished", removedAt: value });
    },
    (changeSet) => {
      const { definition } = changeSet.get("removed", id) ?? createTrigger(id);
      changeSet.delete("removed", id);
      changeSet.put("triggers", createTrigger(id, { definition }));
    },
    (changeSet) => {
      const job = changeSet.get("jobs", id);
      if (job) changeSet.put("removedJobs", { ...job, purgeAt: value });
      changeSet.put("jobs", { id, definition: { handler: "work", data: `"${"é".repeat(value % 300)}"` } });
      changeSet.deleteHistory(id);
    },
    (changeSet) => {
      const fireData = changeSet.get("fires", id)?.data;
      changeSet.put("cancelledDependants", createFinishedFire(id, { state: "cancelled", data: fireData }));
      changeSet.put("dependencies", { id, dependant: id, upstream: data });
      changeSet.put("upstreamResults", { id, state: "succeeded", result: data });
      changeSet.put("joins", { id, job: id, upstream: data });
      changeSet.put("steps", { id, fire: id, name: "step", result: data });
    },
    (changeSet) => {
      changeSet.put("calendars", { id, calendar: { type: "holiday", exclude: [] }, source: data });
      changeSet.put("finishedTriggers", { id, digest: data });
      changeSet.put("fireKeys", { id, fire: id, purgeAt: value });
      changeSet.put("rateLimits", { id, starts: [[value, 1]], purgeAt: value });
      changeSet.put("outbox", { id, handler: "channel", dueAt: value, priority: 0, payload: data, attempt: 0 });
      changeSet.put("monitors", { id, dueAt: value });
      changeSet.put("pauses", { id, of: "jobs", groups: data });
      changeSet.put("unblockRequests", { id, reason: { kind: "job-paused", key: id }, dueAt: value });
      changeSet.put("sources", { id, revision: value });
      changeSet.put("nodes", { id, host: "host", pid: 1, handlers: [], startedAt: 0, leaseUntil: value });
      changeSet.put("receipts", { id, response: data, purgeAt: value });
      changeSet.put("extensionRecords", { id, kind: "kind", value: data });
    },
  ]);
}
