import { formatClockTime, formatNumber } from "../format.ts";
import { useStatus } from "../polling.ts";
import { Panel } from "./widgets.tsx";

export interface ChartPoint {
  at: string;
  value: number;
}

interface BarChartProps {
  title: string;
  /** The status whose colour the bars have. */
  kind: string;
  points: readonly ChartPoint[];
  formatValue?(value: number): string;
}

export function BarChart({ title, kind, points, formatValue = formatNumber }: BarChartProps) {
  const maxValue = Math.max(0, ...points.map(({ value }) => value));
  const maxLabel = `max ${formatValue(maxValue)}`;
  const { now } = useStatus();
  return (
    <Panel title={title} headerContent={<span class="muted">{maxLabel}</span>}>
      <div class={`bar-chart is-${kind}`} role="img" aria-label={`${title}, ${maxLabel}`}>
        {points.map(({ at, value }, index) => (
          <i
            key={index}
            style={{ height: `${(100 * value) / (maxValue || 1)}%` }}
            title={`${formatClockTime(at, now)}: ${formatValue(value)}`}
          />
        ))}
      </div>
      <p class="chart-axis muted">
        <span>{points[0] && formatClockTime(points[0].at, now)}</span>
        <span>now</span>
      </p>
    </Panel>
  );
}
