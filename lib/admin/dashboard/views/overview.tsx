import type { ApiResult } from "../../routes/index.ts";
import { callApi } from "../api.ts";
import { FireList } from "../components/runs.tsx";
import { Timeline } from "../components/timeline.tsx";
import {
  AsyncContent,
  Badge,
  CountedAt,
  EmptyState,
  OverdueBadge,
  Panel,
  Time,
  TriggerLink,
} from "../components/widgets.tsx";
import { formatClockTime, formatNumber, pluralize, summarizeEntry, toKeyId } from "../format.ts";
import { usePolling, useStatus } from "../polling.ts";
import { buildHref, type ViewParams } from "../router.ts";

type FailureSummary = ApiResult<"GET /api/trouble">["failed"];

const MAX_ROWS = 5;
const MAX_FAILURE_ROWS = 10;

export function OverviewView({ range }: ViewParams) {
  const { stats, now } = useStatus();
  const failures = usePolling(() => callApi("GET /api/trouble", { limit: MAX_FAILURE_ROWS, order: "rarest" }));
  const fires = usePolling(() => callApi("GET /api/fires", { state: "running", limit: MAX_ROWS }));
  const dueTriggers = usePolling(() => callApi("GET /api/triggers", { order: "next", limit: MAX_ROWS }));
  // The tile and the list are polled separately, and must agree.
  const runningCount =
    fires.data && (fires.data.next ? Math.max(stats?.running ?? 0, MAX_ROWS + 1) : fires.data.items.length);
  const { failed, skipped } = failures.data ?? {};
  const windowCaption = failed ? `since ${formatClockTime(failed.since, now)}` : "in 24 hours";
  return (
    <>
      <h1 class="visually-hidden">Overview</h1>
      <div class="tiles">
        <Tile
          label="Failed"
          caption={windowCaption}
          variant="failed"
          href={buildHref("history", { show: "failed" })}
          {...failed}
        />
        <Tile
          label="Did not run"
          caption={windowCaption}
          variant="skipped"
          href={buildHref("history", { show: "skipped" })}
          {...skipped}
        />
        <Tile
          label="Running"
          caption={`${formatNumber(stats?.pending)} pending`}
          variant="running"
          href={buildHref("running")}
          count={runningCount}
        />
        <Tile
          label="Triggers"
          caption={`${formatNumber(stats?.removed)} finished or removed`}
          href={buildHref("triggers")}
          count={stats?.active}
        />
      </div>
      <CountedAt subject="Failures and skips" at={failures.data?.at} />
      <Timeline range={range} />
      <div class="columns">
        <Panel title="Failed" headerContent={<a href={buildHref("history", { show: "failed" })}>All failures</a>}>
          <AsyncContent state={failures}>
            {({ failed }) => <FailureList summary={failed} emptyMessage="Nothing failed in the last 24 hours." />}
          </AsyncContent>
        </Panel>
        <Panel title="Did not run" headerContent={<a href={buildHref("history", { show: "skipped" })}>All skips</a>}>
          <AsyncContent state={failures}>
            {({ skipped }) => (
              <FailureList summary={skipped} emptyMessage="Nothing was skipped in the last 24 hours." />
            )}
          </AsyncContent>
        </Panel>
        <Panel title="Running" headerContent={<a href={buildHref("running")}>All running fires</a>}>
          <AsyncContent state={fires}>
            {({ items }) =>
              items.length === 0 ? <EmptyState>Nothing is running.</EmptyState> : <FireList fires={items} />
            }
          </AsyncContent>
        </Panel>
        <Panel title="Up next" headerContent={<a href={buildHref("triggers", { list: "next" })}>More</a>}>
          <AsyncContent state={dueTriggers}>
            {({ items }) =>
              items.length === 0 ? (
                <EmptyState>Nothing is due.</EmptyState>
              ) : (
                <ul class="list">
                  {items.map((trigger) => (
                    <li key={toKeyId(trigger)} class="list-row">
                      <TriggerLink trigger={trigger} />
                      <OverdueBadge trigger={trigger} />
                      <Time at={trigger.nextFireTime} />
                    </li>
                  ))}
                </ul>
              )
            }
          </AsyncContent>
        </Panel>
      </div>
    </>
  );
}

interface TileProps {
  label: string;
  caption: string;
  href: string;
  variant?: string;
  count?: number;
  more?: boolean;
}

function Tile({ label, caption, href, variant, count, more }: TileProps) {
  return (
    <a class={count && variant ? `tile is-${variant}` : "tile"} href={href}>
      <span>{label}</span>
      <b>{`${formatNumber(count)}${more ? "+" : ""}`}</b>
      <span class="muted">{caption}</span>
    </a>
  );
}

function FailureList({ summary, emptyMessage }: { summary: FailureSummary; emptyMessage: string }) {
  const omittedCount = summary.triggerCount - summary.triggers.length;
  if (summary.count === 0) return <EmptyState>{emptyMessage}</EmptyState>;
  return (
    <ul class="list">
      {summary.triggers.map(({ latest, count }) => (
        <li key={toKeyId(latest.trigger)}>
          <div class="list-row">
            <TriggerLink trigger={latest.trigger} />
            {latest.outcome !== "failed" && latest.outcome !== "skipped" && <Badge kind={latest.outcome} />}
            {count > 1 && <span class="tag">×{formatNumber(count)}</span>}
            <Time at={latest.at} isPast />
          </div>
          <p class="muted line-clamp">{summarizeEntry(latest)}</p>
        </li>
      ))}
      {omittedCount > 0 && <li class="muted">{`and ${pluralize(omittedCount, "more trigger")}`}</li>}
    </ul>
  );
}
