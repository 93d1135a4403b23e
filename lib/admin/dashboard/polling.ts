// The page polls, because the node that serves it receives no events from the other nodes of a cluster.
import { createContext } from "preact";
import { useContext, useEffect, useState } from "preact/hooks";
import type { CitrineError } from "../../common/errors.ts";
import type { Status } from "./api.ts";

const MIN_INTERVAL_MS = 2000;
const MAX_INTERVAL_MS = 10_000;
/** The ratio of the interval to a request's latency, which bounds the load that a slow query puts on the scheduler. */
const INTERVAL_LATENCY_RATIO = 20;

/** A request that takes longer makes the data that it would replace count as stale. */
const SLOW_REQUEST_MS = 4000;
/** How long the result of a previous query stays in view while the next loads, which avoids flicker. */
const PREVIOUS_RESULT_TIMEOUT_MS = 400;

interface Poller {
  reload(): void;
  loadedAt?: number;
  requestedAt?: number | undefined;
  hasFailed?: boolean;
}

const pollers = new Set<Poller>();
let isPaused = false;

export function refreshAll(): void {
  for (const poller of pollers) poller.reload();
}

export function setPollingPaused(paused: boolean): void {
  isPaused = paused;
  if (!paused) refreshAll();
}

document.addEventListener("visibilitychange", () => document.hidden || isPaused || refreshAll());
// Another tab has signed in or out.
addEventListener("storage", refreshAll);

function computeStaleAgeMs(): number | undefined {
  const now = Date.now();
  const loadTimes = [...pollers]
    .filter(({ hasFailed, requestedAt = now }) => isPaused || hasFailed || now - requestedAt > SLOW_REQUEST_MS)
    .flatMap(({ loadedAt }) => loadedAt ?? []);
  return loadTimes.length === 0 ? undefined : now - Math.min(...loadTimes);
}

/** Returns the age of the oldest data in view that is not being updated, if there is any. */
export function useStaleAgeMs(): number | undefined {
  const [ageMs, setAgeMs] = useState<number | undefined>(undefined);
  useEffect(() => {
    const timer = setInterval(() => setAgeMs(computeStaleAgeMs()), 500);
    return () => clearInterval(timer);
  }, []);
  return ageMs;
}

export interface PollState<T> {
  /** The latest successful result. It is retained after an error, unless it is that of other `dependencies`. */
  data?: T | undefined;
  error?: CitrineError | undefined;
}

/** Loads now, whenever `dependencies` change, and again every few seconds. */
export function usePolling<T>(load: () => Promise<T>, dependencies: readonly unknown[] = []): PollState<T> {
  const [state, setState] = useState<PollState<T>>({});
  useEffect(() => {
    let latestRequestId = 0;
    let data: T | undefined;
    let timer: number | undefined;
    const clearTimer = setTimeout(() => setState({}), PREVIOUS_RESULT_TIMEOUT_MS);
    const poller: Poller = {
      async reload() {
        clearTimeout(timer);
        const requestId = ++latestRequestId;
        const startTime = Date.now();
        poller.requestedAt ??= startTime;
        const outcome: PollState<T> = await load().then(
          (data) => ({ data }),
          (error) => ({ error }),
        );
        if (requestId !== latestRequestId) return;
        const { error } = outcome;
        clearTimeout(clearTimer);
        poller.requestedAt = undefined;
        poller.hasFailed = error !== undefined && error.code !== "NOT_FOUND";
        if (!error) [data, poller.loadedAt] = [outcome.data, Date.now()];
        setState({ data, error });
        const intervalMs = error ? 0 : Math.min((Date.now() - startTime) * INTERVAL_LATENCY_RATIO, MAX_INTERVAL_MS);
        timer = window.setTimeout(
          () => document.hidden || isPaused || poller.reload(),
          Math.max(MIN_INTERVAL_MS, intervalMs),
        );
      },
    };
    pollers.add(poller);
    poller.reload();
    return () => {
      latestRequestId++;
      clearTimeout(timer);
      clearTimeout(clearTimer);
      pollers.delete(poller);
    };
  }, [JSON.stringify(dependencies)]);
  return state;
}

export const StatusContext = createContext<Status | undefined>(undefined);

/** Only for views, which are rendered after the status has loaded. */
export const useStatus = (): Status => useContext(StatusContext) as Status;
