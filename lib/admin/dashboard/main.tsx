/*! Includes Preact, under the MIT licence in preact-license. */
import { type ComponentType, render } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { callApi, hasToken, type Status, setToken } from "./api.ts";
import { Toast } from "./components/actions.tsx";
import { formatDuration } from "./format.ts";
import { StatusContext, setPollingPaused, usePolling, useStaleAgeMs } from "./polling.ts";
import { buildHref, trackScrollPosition, useRoute, type ViewParams } from "./router.ts";
import { FailedView } from "./views/failed.tsx";
import { FireView } from "./views/fire.tsx";
import { HistoryView } from "./views/history.tsx";
import { HostsView } from "./views/hosts.tsx";
import { JobView } from "./views/job.tsx";
import { JobsView } from "./views/jobs.tsx";
import { NotificationsView } from "./views/notifications.tsx";
import { OverviewView } from "./views/overview.tsx";
import { RunningView } from "./views/running.tsx";
import { SignIn } from "./views/sign-in.tsx";
import { SystemView } from "./views/system.tsx";
import { TriggerView } from "./views/trigger.tsx";
import { TriggersView } from "./views/triggers.tsx";

const VIEWS = new Map<string, ComponentType<ViewParams>>([
  ["", OverviewView],
  ["triggers", TriggersView],
  ["trigger", TriggerView],
  ["jobs", JobsView],
  ["job", JobView],
  ["fire", FireView],
  ["failed", FailedView],
  ["notifications", NotificationsView],
  ["running", RunningView],
  ["history", HistoryView],
  ["hosts", HostsView],
  ["system", SystemView],
]);
const TABS = {
  "": "Overview",
  triggers: "Triggers",
  jobs: "Jobs",
  running: "Running",
  failed: "Failed",
  history: "History",
  notifications: "Notifications",
  hosts: "Hosts",
  system: "System",
};

function App() {
  const { view, params, scrollY } = useRoute();
  const { data: status, error } = usePolling(() => callApi("GET /api/status"));
  const mainRef = useRef<HTMLElement>(null);
  const viewKey = JSON.stringify([view, params.group, params.name, params.id]);
  const hasProblem = error !== undefined || (status !== undefined && listProblems(status).length > 0);
  const isSignedOut = error?.code === "UNAUTHORIZED";

  useEffect(() => {
    mainRef.current?.focus({ preventScroll: true });
    return trackScrollPosition(scrollY);
  }, [viewKey]);
  useEffect(() => {
    document.title = `${hasProblem ? "⚠ " : ""}${params.name ?? getTabLabel(view)} · Citrine`;
  }, [hasProblem, view, params.name]);

  if (isSignedOut) return <SignIn />;
  const View = VIEWS.get(view) ?? OverviewView;
  return (
    <StatusContext.Provider value={status}>
      <Header tab={view === "trigger" || view === "job" ? `${view}s` : view} status={status} error={error} />
      <main ref={mainRef} tabIndex={-1}>
        {status && <View key={viewKey} {...params} />}
      </main>
      <Toast />
    </StatusContext.Provider>
  );
}

const getTabLabel = (view: string): string =>
  Object.entries(TABS).find(([tab]) => tab === view)?.[1] ?? (view === "fire" ? "Fire" : "Overview");

/** `health` is cached, so a store that hangs first shows in the absence of `stats`. */
const listProblems = ({ health, stats }: Status): readonly string[] =>
  health.ok && !stats ? ["The store is not responding."] : health.problems;

function signOut(): void {
  setToken(undefined);
  location.reload();
}

function Alert({ title, lines }: { title: string; lines: readonly string[] }) {
  return (
    <div class="alert" role="alert">
      <b>{title}</b>
      {lines.map((line) => (
        <p key={line}>{line}</p>
      ))}
    </div>
  );
}

function getHealthLabel(status: Status): string {
  if (listProblems(status).length > 0) return "unhealthy";
  return status.health.state === "started" ? "healthy" : status.health.state;
}

/** Its alerts stay in view when the page scrolls. */
function Header({ tab, status, error }: { tab: string; status: Status | undefined; error: Error | undefined }) {
  const [frozen, setFrozen] = useState(false);
  const staleAgeMs = useStaleAgeMs();
  useEffect(() => {
    if (!frozen) return;
    setPollingPaused(true);
    return () => setPollingPaused(false);
  }, [frozen]);
  const problems = status && !error ? listProblems(status) : [];
  const staleLabel = frozen ? "frozen" : staleAgeMs !== undefined && "stale";
  const healthLabel = error ? "unreachable" : staleLabel || (status && getHealthLabel(status));
  const staleTitle = error?.message ?? (frozen ? "The view is frozen." : "The page is not updating.");
  return (
    <>
      <TopBar
        tab={tab}
        isReadOnly={status?.readOnly}
        healthLabel={healthLabel}
        frozen={frozen}
        onToggleFrozen={() => setFrozen(!frozen)}
      />
      <div class="alerts">
        {(error || staleLabel) && (
          <div class="alert">
            <b role="alert">{staleTitle}</b>{" "}
            {staleAgeMs !== undefined &&
              `The data shown is ${formatDuration(Math.ceil(staleAgeMs / 1000) * 1000)} old.`}
          </div>
        )}
        {problems.length > 0 && <Alert title="The scheduler is unhealthy." lines={problems} />}
      </div>
    </>
  );
}

interface TopBarProps {
  tab: string;
  isReadOnly: boolean | undefined;
  healthLabel: string | undefined;
  frozen: boolean;
  onToggleFrozen(): void;
}

function TopBar({ tab, isReadOnly, healthLabel, frozen, onToggleFrozen }: TopBarProps) {
  return (
    <header class="top-bar">
      <a class="brand" href={buildHref("")}>
        <img src="icon.svg" alt="" /> Citrine
      </a>
      <nav aria-label="Views">
        {Object.entries(TABS).map(([view, text]) => (
          <a key={view} href={buildHref(view)} aria-current={view === tab ? "page" : undefined}>
            {text}
          </a>
        ))}
      </nav>
      <div class="status-bar">
        {isReadOnly && <span class="tag">read-only</span>}
        {healthLabel && (
          <a class={`badge is-${healthLabel}`} href={buildHref("system")}>
            {healthLabel}
          </a>
        )}
        <button
          type="button"
          aria-pressed={frozen}
          title="Stops this page from updating. Jobs keep running."
          onClick={onToggleFrozen}
        >
          {frozen ? "View frozen" : "Freeze view"}
        </button>
        {hasToken() && (
          <button type="button" onClick={signOut}>
            Sign out
          </button>
        )}
      </div>
    </header>
  );
}

addEventListener("keydown", (event) => {
  const search = document.querySelector<HTMLInputElement>("input[type=search]");
  if (event.key !== "/" || (event.target as Element).matches("input, textarea") || !search) return;
  event.preventDefault();
  search.focus();
});

render(<App />, document.body);
