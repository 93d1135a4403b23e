import { CitrineError } from "../../../lib/common/errors.ts";
import { memoize } from "../../../lib/common/memoize.ts";
import type { Config } from "../../../lib/config/config.ts";
import { toLaunchDefinitions } from "../../../lib/dispatch/launch.ts";
import { parseDefinitions } from "../../../lib/model/input/definitions.ts";
import { type FullKey, toKey } from "../../../lib/model/keys.ts";
import { CalendarEffects, formatDroppedSpan } from "../../../lib/time/schedule/calendar-effects.ts";
import { describeOffsetChange } from "../../../lib/time/schedule/describe.ts";
import { computeStartTime } from "../../../lib/time/schedule/occurrences.ts";
import type { Schedule } from "../../../lib/time/schedule/schedule.ts";
import { Timeline } from "../../../lib/time/schedule/timeline.ts";
import { SECOND } from "../../../lib/time/zone/civil.ts";
import { formatInstant, parseInstant } from "../../../lib/time/zone/instant.ts";
import { readConfig } from "../../config.ts";
import type { ConfigOptions } from "../../options.ts";
import { formatName } from "../../output/format.ts";
import { printLines, printToStderr, printWarning, toJsonLine, withProgress } from "../../output/output.ts";
import { Table } from "../../output/table.ts";

interface SimulateOptions extends ConfigOptions {
  from?: string;
  to?: string;
  count?: number;
}

/** One trigger's position in the simulated range. */
interface TriggerCursor {
  readonly key: FullKey;
  /** Orders the triggers that are due at the same time. */
  readonly rank: number;
  readonly schedule: Schedule;
  readonly timeline: Timeline;
  readonly effects: CalendarEffects | undefined;
  /** Infinity once it has no later fire to show. */
  dueAt: number;
  previousTime: number;
  fireCount: number;
}

const DEFAULT_COUNT = 5;
const MAX_DROPPED_SPANS_PER_TRIGGER = 20;

export default async function simulateConfig(options: SimulateOptions): Promise<void> {
  const config = await withProgress(`Reading ${options.config}`, () => readConfig(options));
  for (const warning of config.warnings) printWarning(warning);
  const zone = config.timeZone;
  const from =
    options.from === undefined ? Math.ceil(Date.now() / SECOND) * SECOND : parseInstant(options.from, zone, ["--from"]);
  const to = options.to === undefined ? Infinity : parseInstant(options.to, zone, ["--to"]);
  if (to < from)
    throw new CitrineError(
      "INVALID_ARGUMENT",
      `--to must not be before ${formatInstant(from, zone)}; received "${options.to}".`,
    );
  const count = options.count ?? (to === Infinity ? DEFAULT_COUNT : Infinity);
  const allCursors = createCursors(config, from, to);
  const cursors = allCursors.filter(({ dueAt }) => dueAt !== Infinity);
  const fires = mergeFires(cursors, to, count);
  const droppedRows = listDroppedRows(allCursors, { from, to, count }, zone);
  if (options.json) {
    await printLines(formatJsonLines(fires));
    for (const [time, name, note] of droppedRows) printToStderr(`${name}: ${time} ${note}`);
  } else if (cursors.length === 0) {
    printToStderr("No trigger fires in that range.");
    await printLines(formatDroppedLines(droppedRows));
  } else {
    const table = new Table(["TIME", "NAME", "NOTE"]);
    for (const cursor of cursors) table.fitRow(toRow(cursor, zone));
    await printLines(formatTableLines(table, fires, droppedRows, zone));
  }
}

/** A trigger with `startAt` is treated as running since then, and any other as first stored at `from`. */
function createCursors({ definitions, dispatch, timeZone }: Config, from: number, to: number): TriggerCursor[] {
  const all = [...definitions.triggers, ...toLaunchDefinitions(dispatch).triggers];
  const { triggers, calendars } = parseDefinitions({ triggers: all, calendars: definitions.calendars }, timeZone);
  const ranked = triggers.toSorted((a, b) => b.priority - a.priority || (a.id < b.id ? -1 : 1));
  return ranked.map(({ id, definition: { schedule, calendar: calendarName = "" } }, rank) => {
    const anchor = { startTime: computeStartTime(schedule, from) };
    const calendar = calendars[calendarName];
    const timeline = new Timeline(schedule, anchor, calendar);
    const effects = calendar && new CalendarEffects(schedule, anchor, calendar);
    const dueAt = timeline.findFirst(from, to) ?? Infinity;
    return { key: toKey(id), rank, schedule, timeline, effects, dueAt, previousTime: from, fireCount: 0 };
  });
}

/** Iterate it after the fires, since each trigger's range ends with the last fire that was shown. */
function* listDroppedRows(
  cursors: readonly TriggerCursor[],
  { from, to, count }: { from: number; to: number; count: number },
  zone: string,
): Generator<string[]> {
  for (const { key, effects, dueAt, fireCount, previousTime } of cursors) {
    // A cursor is unfinished if the reader closed the pipe.
    if (!effects || dueAt !== Infinity) continue;
    let spanCount = 0;
    for (const span of effects.iterateDropped(from, fireCount < count ? to : previousTime)) {
      const isLast = ++spanCount > MAX_DROPPED_SPANS_PER_TRIGGER;
      const subject = span.count === 1 ? "" : ` (${formatDroppedSpan(span, zone)})`;
      const note = isLast
        ? "dropped, as may be later ones: to list them, start from here"
        : `dropped by its calendar: ${span.reason}${subject}`;
      yield [formatInstant(span.from, zone), formatName(key), note];
      if (isLast) break;
    }
  }
}

function* formatDroppedLines(rows: Iterable<string[]>): Generator<string> {
  const list = [...rows];
  if (list.length > 0) yield* ["", ...new Table(["DROPPED", "NAME", "NOTE"]).formatLines(list)];
}

const compareCursors = (a: TriggerCursor, b: TriggerCursor): number => a.dueAt - b.dueAt || a.rank - b.rank;

/** Merges the triggers' fire times through a min-heap, so memory does not grow with the range. */
function* mergeFires(cursors: readonly TriggerCursor[], to: number, count: number): Generator<TriggerCursor> {
  const heap = cursors.toSorted(compareCursors);
  for (let cursor = heap[0]; cursor; cursor = heap[0]) {
    yield cursor;
    const next = ++cursor.fireCount < count ? cursor.timeline.findFirst(cursor.dueAt + 1, to) : undefined;
    cursor.previousTime = cursor.dueAt;
    cursor.dueAt = next ?? Infinity;
    const newTop = next === undefined ? (heap.pop() as TriggerCursor) : cursor;
    if (heap.length > 0) replaceHeapTop(heap, newTop);
  }
}

function replaceHeapTop(heap: TriggerCursor[], cursor: TriggerCursor): void {
  let index = 0;
  for (let child = 1; child < heap.length; child = 2 * index + 1) {
    if (child + 1 < heap.length && compareCursors(heap[child + 1] as TriggerCursor, heap[child] as TriggerCursor) < 0)
      child += 1;
    if (compareCursors(cursor, heap[child] as TriggerCursor) <= 0) break;
    heap[index] = heap[child] as TriggerCursor;
    index = child;
  }
  heap[index] = cursor;
}

function* formatJsonLines(fires: Iterable<TriggerCursor>): Generator<string> {
  const toIsoString = memoize(1, (time: number) => new Date(time).toISOString());
  for (const { key, dueAt, effects } of fires) {
    const sources = effects?.findMovedSources(dueAt);
    const movedFrom = sources?.length ? sources.map((source) => new Date(source)) : undefined;
    yield toJsonLine({ group: key.group, name: key.name, at: toIsoString(dueAt), movedFrom });
  }
}

function* formatTableLines(
  table: Table,
  fires: Iterable<TriggerCursor>,
  droppedRows: Iterable<string[]>,
  zone: string,
): Generator<string> {
  yield table.formatHeading();
  for (const cursor of fires) yield table.formatRow(toRow(cursor, zone));
  yield* formatDroppedLines(droppedRows);
}

function toRow({ key, schedule, effects, previousTime, dueAt }: TriggerCursor, zone: string): string[] {
  const notes = [effects?.describeMove(dueAt), describeOffsetChange(schedule, previousTime, dueAt)];
  return [formatInstant(dueAt, zone), formatName(key), notes.filter(Boolean).join("; ")];
}
