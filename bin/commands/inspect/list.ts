import type { ResolvedStore } from "../../../lib/config/connections.ts";
import type { FireInfo, JobInfo, Page, TriggerInfo } from "../../../lib/model/info.ts";
import { DEFAULT_GROUP, type FullKey, toId } from "../../../lib/model/keys.ts";
import { OUTCOMES } from "../../../lib/model/records.ts";
import type { ListFilter } from "../../../lib/store/store.ts";
import { systemClock } from "../../../lib/time/clock/clock.ts";
import { listRunningFires } from "../../connection/activity.ts";
import { connectToOwner } from "../../connection/connection.ts";
import { paginate } from "../../connection/pagination.ts";
import {
  createStore,
  formatStoreName,
  isEmbedded,
  locateStore,
  requireStore,
  stderrLogger,
} from "../../connection/store.ts";
import type { LaunchSummary } from "../../connection/types.ts";
import type { StoreOptions } from "../../options.ts";
import { NOT_RUNNING_NOTICE, printLines, printToStderr, toJsonLine, withProgress } from "../../output/output.ts";

interface ListOptions extends StoreOptions {
  group?: string;
  search?: string;
  jobs?: boolean;
}

interface PageRequest {
  after?: string;
  limit: number;
}

interface Listing {
  listTriggers(query: PageRequest & { removed: boolean }): Promise<Page<TriggerInfo>>;
  listJobs(query: PageRequest): Promise<Page<JobInfo>>;
  /** Unlike the others, this ignores the filter. */
  hasTrigger(job: FullKey): Promise<boolean>;
  getLastRunTime(job: FullKey): Promise<Date | undefined>;
  listRunningFires(): Promise<Pick<FireInfo, "trigger" | "job" | "startedAt">[]>;
  listLaunches(): Promise<LaunchSummary[]>;
}

const RUN_OUTCOMES = OUTCOMES.filter((outcome) => outcome !== "skipped");
/** Each takes a query of history. */
const MAX_JOBS_WITH_LAST_RUN = 100;

export default async function listSchedule(options: ListOptions): Promise<void> {
  const filter = { group: options.group, search: options.search };
  const location = requireStore(await locateStore(options));
  const owner = await connectToOwner(location, "read");
  const printListing = async (listing: Listing, isStopped: boolean): Promise<void> => {
    if (!options.json) await printTable(listing, options, isStopped);
    else if (options.jobs) await printLines((await listJobsWithoutTriggers(listing, [])).map(toJobLine));
    else for await (const page of paginateTriggers(listing)) await printLines(page.map(toJsonLine));
    if (isStopped) printToStderr(NOT_RUNNING_NOTICE);
  };
  if (!owner) return withStoreListing(location, filter, printListing);
  const { scheduler, listLaunches } = owner;
  const listing: Listing = {
    listTriggers: (query) => scheduler.listTriggers({ ...query, ...filter }),
    listJobs: (query) => scheduler.listJobs({ ...query, ...filter }),
    hasTrigger: async (job) => (await scheduler.listTriggers({ job, limit: 1 })).items.length > 0,
    getLastRunTime: async (job) => (await scheduler.history({ job, outcomes: RUN_OUTCOMES, limit: 1 }))[0]?.startedAt,
    listRunningFires: () => listRunningFires(scheduler),
    listLaunches,
  };
  await printListing(listing, !(await owner.isRunning()));
}

/** A job's options may contain secrets. */
const toJobLine = (job: JobInfo): string => toJsonLine({ ...job, options: undefined });

/** `scheduledJobIds` are known to have a trigger. Launches are listed separately. */
async function listJobsWithoutTriggers(listing: Listing, scheduledJobIds: Iterable<string>): Promise<JobInfo[]> {
  const knownIds = new Set(scheduledJobIds);
  const jobs: JobInfo[] = [];
  for await (const page of paginate((page) => listing.listJobs(page))) {
    for (const job of page) {
      const { group, name, durable, handler } = job;
      const isCandidate = durable && !handler.startsWith("citrine.") && !knownIds.has(toId({ group, name }));
      if (isCandidate && !(await listing.hasTrigger({ group, name }))) jobs.push(job);
    }
  }
  return jobs;
}

async function* paginateTriggers(listing: Listing): AsyncGenerator<TriggerInfo[]> {
  for (const removed of [false, true]) yield* paginate((page) => listing.listTriggers({ ...page, removed }));
}

/** Reads the store without a scheduler, because importing the engine would slow start-up by about half. */
async function withStoreListing(
  location: ResolvedStore,
  filter: ListFilter,
  use: (listing: Listing, isStopped: boolean) => Promise<void>,
): Promise<void> {
  const [{ listPage }, { toDate, toFireInfo, toJobInfo, toTriggerInfo }, { BlockChecker }] = await Promise.all([
    import("../../../lib/client/operations/parsers.ts"),
    import("../../../lib/model/to-info.ts"),
    import("../../../lib/transitions/blocking/block-checker.ts"),
  ]);
  await using store = await createStore(location, { readOnly: true });
  const context = { clock: systemClock, logger: stderrLogger, onChange() {}, onSync() {}, onLockLost() {} };
  await withProgress(`Opening ${formatStoreName(location)}`, () => store.open(context));
  const listing: Listing = {
    async listJobs(page) {
      const { items, next } = await listPage(store, "jobs", { ...filter, ...page });
      return { items: items.map(toJobInfo), next };
    },
    hasTrigger: (job) => store.read((view) => view.find("triggersByJob", toId(job), 1).length > 0),
    getLastRunTime: async (job) =>
      toDate((await store.listHistory({ job: toId(job), outcomes: RUN_OUTCOMES, limit: 1 }))[0]?.startedAt),
    listRunningFires: async () => (await store.list("fires", { state: "running" })).map((fire) => toFireInfo(fire)),
    async listTriggers({ removed, ...page }) {
      const { items, next } = await listPage(store, removed ? "removed" : "triggers", { ...filter, ...page });
      return store.read((view) => {
        const blockChecker = new BlockChecker(view);
        return { items: items.map((trigger) => toTriggerInfo(trigger, blockChecker.getTriggerState(trigger))), next };
      });
    },
    async listLaunches() {
      const { listLaunches } = await import("../../../lib/dispatch/manager/records.ts");
      if ((await store.read(listLaunches)).length === 0) return [];
      const { getDispatchStatus } = await import("../../../lib/dispatch/manager/status.ts");
      return (await store.read(getDispatchStatus)).launches;
    },
  };
  const hasLiveNode = (): Promise<boolean> =>
    store.read((view) => view.getAll("nodes").some(({ leaseUntil }) => leaseUntil > view.now));
  await use(listing, location.kind === "file" ? !isEmbedded(location) : !(await hasLiveNode()));
}

async function printTable(listing: Listing, options: ListOptions, isStopped: boolean): Promise<void> {
  const [{ describeSchedule }, { Table }, { LocalTimeFormatter, formatName }] = await Promise.all([
    import("../../../lib/time/schedule/describe.ts"),
    import("../../output/table.ts"),
    import("../../output/format.ts"),
  ]);
  const timeFormatter = new LocalTimeFormatter();
  const rows: string[][] = [];
  let zoneSuffix = "";
  // The running fires of a stopped scheduler only await recovery.
  const runningFires = isStopped ? [] : await listing.listRunningFires();
  const runningTriggerIds = new Set(runningFires.map(({ trigger }) => toId(trigger)));
  const runningStartsByJob = new Map(runningFires.map(({ job, startedAt }) => [job && toId(job), startedAt]));
  const scheduledJobIds = new Set<string>();
  await withProgress("Reading", async (setStatus) => {
    for await (const page of paginateTriggers(listing)) {
      for (const trigger of page) {
        const { group, name, job, state, previousFireTime, nextFireTime, schedule, calendar, timeZone } = trigger;
        if (job && trigger.removedAt === undefined) scheduledJobIds.add(toId(job));
        if (options.jobs) continue;
        const isRunning = runningTriggerIds.size > 0 && runningTriggerIds.has(toId({ group, name }));
        const meaning =
          describeSchedule(schedule).replace(` (${timeFormatter.zone})`, "") +
          (calendar ? `, by the calendar ${calendar}` : "");
        const next = state === "paused" ? undefined : nextFireTime;
        rows.push([
          formatName(trigger),
          !isRunning ? state : state === "paused" ? "paused, running" : "running",
          timeFormatter.formatShortWithRelative(previousFireTime),
          timeFormatter.formatShortWithRelative(next),
          meaning,
        ]);
        // Otherwise "At 03:00" would appear unexplained beside a next fire time of 01:00.
        if (timeZone !== timeFormatter.zone) zoneSuffix = ` (${timeFormatter.zone})`;
      }
      setStatus(`${rows.length} triggers`);
    }
  });
  // A job whose last trigger has ended is already listed through that trigger, if they share a name.
  const listedNames = new Set(rows.map(([name]) => name));
  const jobs = (await listJobsWithoutTriggers(listing, scheduledJobIds)).filter(
    (job) => !listedNames.has(formatName(job)),
  );
  for (const { group, name, paused } of jobs) {
    const key = { group, name };
    const runningSince = runningStartsByJob.get(toId(key));
    const isLastRunShown = runningSince !== undefined || jobs.length <= MAX_JOBS_WITH_LAST_RUN;
    const last = isLastRunShown
      ? timeFormatter.formatShortWithRelative(runningSince ?? (await listing.getLastRunTime(key)))
      : "?";
    const state = runningSince ? (paused ? "paused, running" : "running") : paused ? "paused" : "idle";
    rows.push([formatName(key), state, last, "-", "No trigger: it runs when it is fired or enqueued"]);
  }
  for (const launch of options.jobs ? [] : await listing.listLaunches())
    if (matchesFilter(launch, options)) rows.push(toAsapRow(launch, isStopped));
  if (rows.length === 0) {
    if (options.jobs) return printToStderr("No job without a trigger was found.");
    return printToStderr((options.group ?? options.search) ? "No trigger matches." : "The store has no triggers.");
  }
  await printLines(new Table(["NAME", "STATE", "LAST", `NEXT${zoneSuffix}`, "SCHEDULE"], "STATE").formatLines(rows));
}

/** A scheduled launch is already listed through its triggers. */
function matchesFilter({ name, asap }: LaunchSummary, { group = DEFAULT_GROUP, search = "" }: ListOptions): boolean {
  return asap && group === DEFAULT_GROUP && name.toLowerCase().includes(search.toLowerCase());
}

function toAsapRow({ name, paused, hosts, summary }: LaunchSummary, isStopped: boolean): string[] {
  const state = ["failed", "running", "unknown"].find((candidate) => hosts.some((host) => host.state === candidate));
  // Without a manager, nothing records whether the hosts are still running the launch.
  if (isStopped && !paused)
    return [name, "unknown", "-", "-", "ASAP. No scheduler is running to receive its hosts' reports."];
  return [name, paused ? "paused" : (state ?? "waiting"), "-", "-", `ASAP. ${summary}`];
}
