import type { ApiResult } from "../../routes/index.ts";
import { formatKey } from "../format.ts";
import { buildHref } from "../router.ts";
import { Badge, KeyLabel } from "./widgets.tsx";

type GraphFire = ApiResult<"GET /api/fires/workflow">["fires"][number];

const NODE_WIDTH_PX = 200;
const NODE_HEIGHT_PX = 36;
const COLUMN_GAP_PX = 56;
const COLUMN_WIDTH_PX = NODE_WIDTH_PX + COLUMN_GAP_PX;
const ROW_HEIGHT_PX = NODE_HEIGHT_PX + 14;

/** Puts each fire in the column after the last of its dependencies. */
function computeLayout(fires: readonly GraphFire[]) {
  const dependenciesById = new Map(fires.map(({ id, dependsOn }) => [id, dependsOn]));
  const columnsById = new Map<string, number>();
  const getColumn = (id: string): number => {
    const column = columnsById.get(id) ?? Math.max(-1, ...(dependenciesById.get(id) ?? []).map(getColumn)) + 1;
    columnsById.set(id, column);
    return column;
  };
  const columns: GraphFire[][] = [];
  // Sorting by id keeps the layout the same on the page of each fire.
  for (const fire of fires.toSorted((a, b) => (a.id < b.id ? -1 : 1))) {
    const column = getColumn(fire.id);
    columns[column] = [...(columns[column] ?? []), fire];
  }
  const rowCount = Math.max(...columns.map(({ length }) => length));
  const nodes = columns.flatMap((members, column) =>
    members.map((fire, row) => ({
      fire,
      left: column * COLUMN_WIDTH_PX,
      top: row * ROW_HEIGHT_PX,
    })),
  );
  const width = (columns.length - 1) * COLUMN_WIDTH_PX + NODE_WIDTH_PX;
  return { nodes, width, height: rowCount * ROW_HEIGHT_PX };
}

type Position = Record<"left" | "top", number>;

/** A curve from the right edge of `from` to the left edge of `to`, with an arrowhead. */
function buildEdgePath(from: Position, to: Position): string {
  const [x1, y1] = [from.left + NODE_WIDTH_PX, from.top + NODE_HEIGHT_PX / 2];
  const [x2, y2] = [to.left, to.top + NODE_HEIGHT_PX / 2];
  const buildCurve = (x: number, fromY: number, toY: number): string =>
    `C${x + COLUMN_GAP_PX / 2} ${fromY} ${x + COLUMN_GAP_PX / 2} ${toY} ${x + COLUMN_GAP_PX - 6} ${toY}`;
  // An edge that skips columns runs in the gap between two rows, so that no fire hides it.
  const gapY = y1 + ROW_HEIGHT_PX / 2;
  const lastX = x2 - COLUMN_GAP_PX;
  const curves =
    lastX === x1 ? buildCurve(x1, y1, y2) : `${buildCurve(x1, y1, gapY)}H${lastX}${buildCurve(lastX, gapY, y2)}`;
  return `M${x1} ${y1}${curves}H${x2}m-5 -4l5 4l-5 4`;
}

const formatFire = ({ id, trigger }: GraphFire): string => (trigger ? formatKey(trigger) : id);

export function DependencyGraph({ fires, currentId }: { fires: readonly GraphFire[]; currentId: string }) {
  const { nodes, width, height } = computeLayout(fires);
  const findUpstreamNodes = ({ dependsOn }: GraphFire) => nodes.filter(({ fire }) => dependsOn.includes(fire.id));
  return (
    <div class="graph">
      <div style={{ width: `${width}px`, height: `${height}px` }}>
        <svg width={width} height={height} aria-hidden="true">
          {nodes.flatMap((node) =>
            findUpstreamNodes(node.fire).map((upstream) => (
              <path key={`${upstream.fire.id} ${node.fire.id}`} d={buildEdgePath(upstream, node)} />
            )),
          )}
        </svg>
        <ul>
          {nodes.map(({ fire, left, top }) => (
            <li
              key={fire.id}
              class={`is-${fire.state}`}
              style={{ left: `${left}px`, top: `${top}px`, width: `${NODE_WIDTH_PX}px`, height: `${NODE_HEIGHT_PX}px` }}
            >
              <a
                class="name"
                href={buildHref("fire", { id: fire.id })}
                title={formatFire(fire)}
                aria-current={fire.id === currentId ? "page" : undefined}
              >
                {fire.trigger ? <KeyLabel value={fire.trigger} /> : fire.id}
              </a>
              {fire.state && <Badge kind={fire.state} />}
              {fire.dependsOn.length > 0 && (
                <span class="visually-hidden">{`depends on ${findUpstreamNodes(fire)
                  .map((node) => formatFire(node.fire))
                  .join(", ")}`}</span>
              )}
            </li>
          ))}
        </ul>
      </div>
    </div>
  );
}
