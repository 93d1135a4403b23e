import type { FullKey } from "../../../model/keys.ts";
import type { ApiResult } from "../../routes/index.ts";
import { callApi } from "../api.ts";
import {
  DAY,
  formatClockTime,
  formatDayMonth,
  formatHourMinute,
  formatNumber,
  HOUR,
  MINUTE,
  toKeyId,
} from "../format.ts";
import { usePolling, useStatus } from "../polling.ts";
import { updateViewParams } from "../router.ts";
import { AsyncContent, EmptyState, Panel, SegmentedControl, TriggerLink } from "./widgets.tsx";

type TimelineData = ApiResult<"GET /api/timeline">;
type TimelineRow = TimelineData["rows"][number];

const RANGES: Record<string, { back: number; tickIntervalMs: number }> = {
  "15m": { back: 15 * MINUTE, tickIntervalMs: 2 * MINUTE },
  "1h": { back: HOUR, tickIntervalMs: 10 * MINUTE },
  "6h": { back: 6 * HOUR, tickIntervalMs: HOUR },
  "24h": { back: DAY, tickIntervalMs: 4 * HOUR },
  "7d": { back: 7 * DAY, tickIntervalMs: DAY },
};
const RANGE_LABELS = Object.fromEntries(Object.keys(RANGES).map((name) => [name, name]));
const LEGEND = {
  succeeded: "succeeded",
  failed: "failed",
  skipped: "did not run",
  running: "running",
  upcoming: "upcoming",
};

export function Timeline({ trigger, range = "6h" }: { trigger?: FullKey; range: string | undefined }) {
  const { back, tickIntervalMs } = RANGES[range] ?? { back: 6 * HOUR, tickIntervalMs: HOUR };
  const query = { ...trigger, back, ahead: back / 2 };
  const pollState = usePolling(
    async () => ({ timeline: await callApi("GET /api/timeline", query), tickIntervalMs }),
    [query],
  );
  const rangeControl = (
    <SegmentedControl
      label="Time range"
      options={RANGE_LABELS}
      value={range}
      onChange={(range) => updateViewParams({ range })}
    />
  );
  return (
    <Panel title="Timeline" headerContent={rangeControl}>
      <AsyncContent state={pollState}>
        {({ timeline, tickIntervalMs }) =>
          timeline.rows.length === 0 ? (
            <EmptyState>
              Nothing is scheduled yet. Declare a job in the config, or call scheduler.schedule().
            </EmptyState>
          ) : (
            <TimelineChart timeline={timeline} tickIntervalMs={tickIntervalMs} isSingleRow={trigger !== undefined} />
          )
        }
      </AsyncContent>
    </Panel>
  );
}

/** Returns multiples of `tickIntervalMs` in the browser's local time, so that a DST transition does not shift them. */
function computeTicks(from: number, to: number, tickIntervalMs: number): number[] {
  const ticks = new Set<number>();
  for (let localOffsetMs = 0; ; localOffsetMs += tickIntervalMs) {
    const tick = new Date(from).setHours(0, 0, 0, localOffsetMs);
    if (tick >= to) return [...ticks];
    if (tick > from) ticks.add(tick);
  }
}

function TimelineChart({
  timeline,
  tickIntervalMs,
  isSingleRow,
}: {
  timeline: TimelineData;
  tickIntervalMs: number;
  isSingleRow: boolean;
}) {
  const activeCount = useStatus().stats?.active ?? 0;
  const [from, now, to] = [Date.parse(timeline.from), Date.parse(timeline.now), Date.parse(timeline.to)];
  const toPercent = (time: number): number => (100 * (time - from)) / (to - from);
  const ticks = computeTicks(from, to, tickIntervalMs);
  const hasLabel = (tick: number): boolean =>
    Math.abs(toPercent(tick) - toPercent(now)) > 4 && Math.abs(toPercent(tick) - 50) < 48;
  return (
    <div class={isSingleRow ? "timeline single-row" : "timeline"}>
      <div class="chart">
        <div class="axis" aria-hidden="true">
          <div class="future" style={{ left: `${toPercent(now)}%` }}>
            <span>now</span>
          </div>
          {ticks.map((tick) => (
            <div key={tick} class="tick" style={{ left: `${toPercent(tick)}%` }}>
              {hasLabel(tick) && <span>{formatTickLabel(tick)}</span>}
            </div>
          ))}
        </div>
        {timeline.rows.map((row) => (
          <div key={toKeyId(row.trigger)} class="timeline-row">
            {!isSingleRow && <TriggerLink trigger={row.trigger} />}
            <Track row={row} toPercent={toPercent} now={now} />
          </div>
        ))}
      </div>
      <footer>
        {Object.entries(LEGEND).map(([kind, text]) => (
          <span key={kind} class="legend">
            <i class={`interval is-${kind}`} /> {text}
          </span>
        ))}
        {timeline.rows.some((row) => row.historyStart) && (
          <span class="legend">
            <i class="interval purged" /> older runs not shown
          </span>
        )}
        {!isSingleRow && activeCount > timeline.rows.length && (
          <span class="row-count">{`${timeline.rows.length} of ${formatNumber(activeCount)} triggers: failed, skipped, running or due next`}</span>
        )}
      </footer>
    </div>
  );
}

const formatTickLabel = (tick: number): string =>
  tick === new Date(tick).setHours(0, 0, 0, 0) ? formatDayMonth(tick) : formatHourMinute(tick);

function Track({ row, toPercent, now }: { row: TimelineRow; toPercent: (time: number) => number; now: number }) {
  const getPosition = (from: string, to: string) => {
    const left = toPercent(Date.parse(from));
    return { left: `${left}%`, width: `${toPercent(Date.parse(to)) - left}%` };
  };
  const totals = new Map<string, number>();
  for (const { kind, count } of row.intervals)
    if (kind !== "upcoming") totals.set(kind, (totals.get(kind) ?? 0) + count);
  const ariaLabel = [...totals].map(([kind, count]) => `${count} ${kind}`).join(", ") || "No runs in this period";
  return (
    <div class="track" role="img" aria-label={ariaLabel}>
      {row.historyStart && (
        <i class="interval purged" style={{ width: `${toPercent(Date.parse(row.historyStart))}%` }} />
      )}
      {row.intervals.map(({ kind, from, to, count }, index) => {
        const span = [...new Set([formatClockTime(from, now), formatClockTime(to, now)])].join(" – ");
        const countSuffix = count > 1 && kind !== "upcoming" ? ` ×${formatNumber(count)}` : "";
        return (
          <i
            key={index}
            class={`interval is-${kind}`}
            style={getPosition(from, to)}
            title={`${span}: ${kind}${countSuffix}`}
          />
        );
      })}
      {row.state && row.state !== "waiting" && row.state !== "blocked" && <span class="row-state">{row.state}</span>}
    </div>
  );
}
