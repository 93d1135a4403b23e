import { hash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { silentLogger } from "../../../../lib/common/logger.ts";
import { Scheduler } from "../../../../lib/index.ts";
import { FileStore, verifyFolder } from "../../../../stores/index.ts";
import { createMembers, SHORT_TIMEOUTS, waitUntilDrained } from "./members.ts";

const MEMBER_COUNT = 4;
const LIMITS = { limited: 2, serial: 1 };
const LOAD_DELAY_MS = 60;
const MEAN_FAULT_INTERVAL_MS = 200;
/** Longer than `SHORT_TIMEOUTS`, and the checks that follow them. */
const LONG_FREEZE_MS = 3500;
const FAULTS = ["kill", "close", "freeze", "kill", "close", "longFreeze"] as const;

function readOwnerPid(directory: string) {
  try {
    return JSON.parse(readFileSync(join(directory, "lock", readdirSync(join(directory, "lock"))[0]), "utf8")).pid;
  } catch {
    return undefined;
  }
}

/**
 * Four processes enqueue and run fires while they are killed, frozen, closed and replaced; half of the faults hit the
 * owner. `seed` determines the faults, but process scheduling still varies. Returns the violations of each guarantee.
 */
export async function runChaos({ seed, faultCount }: { seed: number; faultCount: number }) {
  let drawCount = 0;
  const getRandom = () => hash("sha256", `${seed} ${drawCount++}`, "buffer").readUInt32BE() / 2 ** 32;
  await using group = createMembers({ ...SHORT_TIMEOUTS, concurrency: 8, misfireThreshold: "1h" });
  const first = await group.open("setup");
  await first.call("addJob", [
    { name: "plain", handler: "work" },
    { name: "limited", handler: "work", concurrency: LIMITS.limited },
    { name: "serial", handler: "work", overlap: "wait" },
  ]);
  await first.call("close");

  let memberCount = 0;
  async function startMember() {
    const member = await group.start(`m${memberCount++}`);
    await member.call("startLoad", LOAD_DELAY_MS);
    return member;
  }
  const members = await Promise.all(Array.from({ length: MEMBER_COUNT }, startMember));
  /** The members that were killed, or frozen for longer than their lease. */
  const failedMembers = new Set<string>();

  async function injectFault(fault, index, freezeMs) {
    const member = members[index];
    if (fault === "kill") {
      member.child.kill("SIGKILL");
      await member.exited;
      failedMembers.add(member.name);
    } else if (fault === "close") {
      await member.call("closeUnderLoad");
      await member.call("disconnect");
      await member.exited;
    } else {
      member.child.kill("SIGSTOP");
      if (fault === "longFreeze") failedMembers.add(member.name);
      await setTimeout(freezeMs);
      member.child.kill("SIGCONT");
      return;
    }
    members[index] = await startMember();
  }

  const faultCounts = { kill: 0, close: 0, freeze: 0, longFreeze: 0, ofOwner: 0 };
  const faultsInProgress = new Map<number, Promise<unknown>>();
  for (let step = 0; step < faultCount; step++) {
    await setTimeout(getRandom() * 2 * MEAN_FAULT_INTERVAL_MS);
    // Two processes always stay up.
    while (faultsInProgress.size >= MEMBER_COUNT - 2) await Promise.race(faultsInProgress.values());
    const fault = FAULTS[step < FAULTS.length ? step : Math.floor(getRandom() * FAULTS.length)];
    const [prefersOwner, position, fraction] = [getRandom() < 0.5, getRandom(), getRandom()];
    const candidates = [...members.keys()].filter((index) => !faultsInProgress.has(index));
    const ownerPid = readOwnerPid(group.directory);
    const ownerIndex = candidates.find((index) => members[index].child.pid === ownerPid);
    const index = (prefersOwner ? ownerIndex : undefined) ?? candidates[Math.floor(position * candidates.length)];
    faultCounts[fault]++;
    if (index === ownerIndex) faultCounts.ofOwner++;
    const injected = injectFault(fault, index, fault === "longFreeze" ? LONG_FREEZE_MS : fraction * 500);
    faultsInProgress.set(
      index,
      injected.then(() => faultsInProgress.delete(index)),
    );
  }
  await Promise.all(faultsInProgress.values());
  await Promise.all(members.map((member) => member.call("stopLoad")));
  await waitUntilDrained(members[0], 120_000);
  await Promise.all(members.map((member) => member.call("close")));

  await using scheduler = await Scheduler.open({ store: new FileStore(group.directory), logger: silentLogger });
  const increments = await scheduler.runQuery((view) => view.find("extensionRecordsByKind", "increment"));
  const events = group.readEvents();
  const eventsByType = Map.groupBy(events, ({ event }) => event);
  const [starts, ends, acknowledged, rejected] = ["start", "end", "acknowledged", "rejected"].map(
    (type) => eventsByType.get(type) ?? [],
  );
  const incrementTokens = increments.map(({ value }) => JSON.parse(value));
  const appliedTokens = new Set([...ends.map(({ token }) => token), ...incrementTokens]);
  const getRunKey = ({ id, attempt }) => `${id} ${attempt}`;
  const countDuplicates = (values) => values.length - new Set(values).size;
  const startsByFire = [...Map.groupBy(starts, ({ id }) => id).values()];
  const supersededStarts = startsByFire.flatMap((runs) => runs.toSorted((a, b) => a.attempt - b.attempt).slice(0, -1));
  const superseded = new Set(supersededStarts.map(getRunKey));
  return {
    violations: {
      lost: acknowledged.filter(({ token }) => !appliedTokens.has(token)).length,
      appliedTwice: countDuplicates([...startsByFire.map(([{ token }]) => token), ...incrementTokens]),
      rejected: rejected.length,
      startedTwiceAsOneAttempt: countDuplicates(starts.map(getRunKey)),
      recoveredFromHealthyProcess: supersededStarts.filter(({ member }) => !failedMembers.has(member)).length,
      limitExceeded: countLimitViolations(events, getRunKey, superseded),
      failedFires: await scheduler.countFires({ state: "failed" }),
      corruptFiles: (await verifyFolder(group.directory)).ok ? 0 : 1,
    },
    faults: faultCounts,
    acknowledged: acknowledged.length,
    runs: starts.length,
    repeatedRuns: superseded.size,
    firstRejection: rejected[0],
  };
}

/**
 * The event file orders starts and ends. A run that was recovered from a killed or frozen process has no defined end,
 * so it is not counted.
 */
function countLimitViolations(events, getRunKey, superseded) {
  const runningByJob = new Map();
  let violationCount = 0;
  for (const event of events) {
    if (!(event.job in LIMITS) || superseded.has(getRunKey(event))) continue;
    const running = runningByJob.getOrInsert(event.job, new Set());
    if (event.event === "end") running.delete(getRunKey(event));
    else if (running.add(getRunKey(event)).size > LIMITS[event.job]) violationCount++;
  }
  return violationCount;
}
