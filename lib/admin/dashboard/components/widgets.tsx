import type { ComponentChildren } from "preact";
import { useEffect, useRef } from "preact/hooks";
import type { FullKey } from "../../../model/keys.ts";
import type { Trigger } from "../api.ts";
import { formatClockTime, formatFieldLabel, formatFullTime, formatRelativeTime } from "../format.ts";
import { type PollState, useStatus } from "../polling.ts";
import { buildTriggerHref, readRoute, updateViewParams } from "../router.ts";

interface ChildrenProps {
  children?: ComponentChildren;
}

/** A state or an outcome. The style sheet sets its colour. */
export function Badge({ kind }: { kind: string }) {
  return <span class={`badge is-${kind}`}>{kind.replace("-", " ")}</span>;
}

/** Set `isPast` for an event that has happened, because it may be more recent than the polled `now`. */
export function Time({ at, isPast }: { at: string | undefined; isPast?: boolean }) {
  const { now } = useStatus();
  if (at === undefined) return <span class="muted">–</span>;
  return (
    <time dateTime={at} title={formatFullTime(at)}>
      {formatClockTime(at, now)} <span class="muted">{formatRelativeTime(at, isPast && at > now ? at : now)}</span>
    </time>
  );
}

const MAX_UNMARKED_AGE_MS = 5000;

/** The server counts a large store only now and then, so this shows the age of counts that are not current. */
export function CountedAt({ subject, at }: { subject: string; at: string | undefined }) {
  const { now } = useStatus();
  if (at === undefined || Date.parse(now) - Date.parse(at) <= MAX_UNMARKED_AGE_MS) return null;
  return (
    <p class="note muted">
      {subject} were counted {formatRelativeTime(at, now)}.
    </p>
  );
}

const OVERDUE_THRESHOLD_MS = 10_000;

/** An overdue trigger has no history entry yet, so nothing else shows the delay. */
export function OverdueBadge({ trigger: { state, nextFireTime, schedule } }: { trigger: Trigger }) {
  const { now } = useStatus();
  const isOverdue =
    nextFireTime && Date.parse(now) - Date.parse(nextFireTime) - (schedule.jitter ?? 0) > OVERDUE_THRESHOLD_MS;
  return isOverdue && state !== "paused" ? <Badge kind="overdue" /> : null;
}

export function KeyLabel({ value: { group, name } }: { value: FullKey }) {
  return (
    <>
      {group !== "DEFAULT" && (
        <span class="group">
          <bdi>{group}</bdi> /{" "}
        </span>
      )}
      <bdi>{name}</bdi>
    </>
  );
}

export function TriggerLink({ trigger }: { trigger: FullKey }) {
  return (
    <a class="name" href={buildTriggerHref(trigger)}>
      <KeyLabel value={trigger} />
    </a>
  );
}

export function Panel({
  title,
  headerContent,
  children,
}: ChildrenProps & { title: string; headerContent?: ComponentChildren }) {
  return (
    <section class="panel" aria-label={title}>
      <header>
        <h2>{title}</h2>
        {headerContent}
      </header>
      {children}
    </section>
  );
}

export function Heading({ title, children }: ChildrenProps & { title: ComponentChildren }) {
  return (
    <div class="heading">
      <h1>{title}</h1>
      {children}
    </div>
  );
}

/** Shows that a list has only the items of `job`. `href` is that of the whole list. */
export function JobFilterTag({ job, href }: { job: string | undefined; href: string }) {
  if (job === undefined) return null;
  return (
    <a class="tag" href={href} title="Clear the job filter">
      of job {job} ×
    </a>
  );
}

export function EmptyState({ children }: ChildrenProps) {
  return <p class="empty">{children}</p>;
}

/** Renders the data, the error or a placeholder. Keeps stale data on `UNREACHABLE`, which `App` reports once. */
export function AsyncContent<T>({
  state,
  children,
}: {
  state: PollState<T>;
  children: (data: T) => ComponentChildren;
}) {
  const { data, error } = state;
  if (error && (data === undefined || error.code !== "UNREACHABLE")) return <p class="empty error">{error.message}</p>;
  return data === undefined ? <p class="empty loading">Loading…</p> : children(data);
}

/** Omits the properties whose value is undefined. */
export function PropertyList({ properties }: { properties: Record<string, ComponentChildren> }) {
  const entries = Object.entries(properties).filter(([, value]) => value !== undefined);
  return (
    <dl class="properties">
      {entries.map(([label, value]) => (
        <div key={label}>
          <dt>{formatFieldLabel(label)}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

interface TableProps<T> {
  rows: readonly T[];
  getRowKey(row: NoInfer<T>): string;
  /** The cell renderer of each column, by heading. */
  columns: Record<string, (row: NoInfer<T>) => ComponentChildren>;
  emptyMessage: ComponentChildren;
}

export function Table<T>({ rows, getRowKey, columns, emptyMessage }: TableProps<T>) {
  if (rows.length === 0) return <EmptyState>{emptyMessage}</EmptyState>;
  const cells = Object.entries(columns);
  return (
    <table>
      <thead>
        <tr>
          {cells.map(([heading]) => (
            <th key={heading} scope="col" data-label={heading}>
              {heading}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <tr key={getRowKey(row)}>
            {cells.map(([heading, renderCell]) => (
              <td key={heading} data-label={heading}>
                {renderCell(row)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

interface SegmentedControlProps {
  label: string;
  /** The label of each option, by value. */
  options: Record<string, string>;
  value: string;
  onChange(value: string): void;
}

export function SegmentedControl({ label, options, value, onChange }: SegmentedControlProps) {
  return (
    <fieldset class="segmented-control" aria-label={label}>
      {Object.entries(options).map(([option, text]) => (
        <button key={option} type="button" aria-pressed={option === value} onClick={() => onChange(option)}>
          {text}
        </button>
      ))}
    </fieldset>
  );
}

const SEARCH_DEBOUNCE_MS = 150;

export function SearchInput({ label, value = "" }: { label: string; value: string | undefined }) {
  const input = useRef<HTMLInputElement>(null);
  const timer = useRef(0);
  useEffect(() => () => clearTimeout(timer.current), []);
  useEffect(() => {
    if (input.current && input.current !== document.activeElement) input.current.value = value;
  }, [value]);
  const handleInput = (): void => {
    clearTimeout(timer.current);
    timer.current = window.setTimeout(
      () => updateViewParams({ search: input.current?.value.trim() || undefined }),
      SEARCH_DEBOUNCE_MS,
    );
  };
  return <input ref={input} type="search" aria-label={label} placeholder={`${label}  ( / )`} onInput={handleInput} />;
}

export interface PaginationState<Cursor> {
  cursor: Cursor | undefined;
  /** The cursor of each page from the second to the current one. */
  cursorStack: readonly Cursor[];
  setCursorStack(cursorStack: readonly Cursor[]): void;
}

function readCursorStack<Cursor>(): Cursor[] {
  try {
    return Array.from(JSON.parse(readRoute().params.cursors ?? "[]"));
  } catch {
    return [];
  }
}

/** The cursors are in the URL, so the page survives a reload and going back. */
export function getPagination<Cursor>(): PaginationState<Cursor> {
  const cursorStack = readCursorStack<Cursor>();
  return {
    cursor: cursorStack.at(-1),
    cursorStack,
    setCursorStack: (cursors) =>
      updateViewParams({ cursors: cursors.length > 0 ? JSON.stringify(cursors) : undefined }),
  };
}

export function Pagination<Cursor>({ state, next }: { state: PaginationState<Cursor>; next: Cursor | undefined }) {
  const { cursor, cursorStack, setCursorStack } = state;
  if (cursorStack.length === 0 && next === undefined) return null;
  // Until the next page has loaded, `next` is still the cursor that led to it.
  const goToNextPage = (): unknown => next === undefined || next === cursor || setCursorStack([...cursorStack, next]);
  return (
    <nav class="pagination" aria-label="Pages">
      <button
        type="button"
        aria-disabled={cursorStack.length === 0}
        onClick={() => setCursorStack(cursorStack.slice(0, -1))}
      >
        Previous
      </button>
      <span class="muted">Page {cursorStack.length + 1}</span>
      <button type="button" aria-disabled={next === undefined} onClick={goToNextPage}>
        Next
      </button>
    </nav>
  );
}
