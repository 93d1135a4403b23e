// The lists of history entries and of running and pending fires.
import { useState } from "preact/hooks";
import type { ApiInput } from "../../routes/index.ts";
import { callApi, type Fire, type HistoryEntry } from "../api.ts";
import {
  formatDuration,
  formatFieldLabel,
  formatJson,
  formatKey,
  formatNumber,
  pluralize,
  summarizeEntry,
} from "../format.ts";
import { usePolling } from "../polling.ts";
import { buildHref, updateViewParams } from "../router.ts";
import { ActionButton, formatInterruptResult } from "./actions.tsx";
import { FireActions } from "./fire-actions.tsx";
import {
  AsyncContent,
  Badge,
  EmptyState,
  getPagination,
  KeyLabel,
  Pagination,
  PropertyList,
  SegmentedControl,
  Time,
  TriggerLink,
} from "./widgets.tsx";

type HistoryFilter = ApiInput<"GET /api/history">;

const PAGE_SIZE = 30;
const OUTPUT_FIELDS = ["stdout", "stderr", "output", "body"];
const FILTER_LABELS = { all: "All", failed: "Failed", skipped: "Did not run", succeeded: "Succeeded" };
const OUTCOMES_BY_FILTER: Record<string, HistoryEntry["outcome"][]> = {
  failed: ["failed", "timed-out", "interrupted"],
  skipped: ["skipped"],
  succeeded: ["succeeded"],
};

export function OutcomeFilter({ show = "all" }: { show: string | undefined }) {
  return (
    <SegmentedControl
      label="Outcome"
      options={FILTER_LABELS}
      value={show}
      onChange={(show) => updateViewParams({ show })}
    />
  );
}

export function HistoryList({ filter: keyFilter, show = "all" }: { filter: HistoryFilter; show: string | undefined }) {
  const filter = { ...keyFilter, outcomes: OUTCOMES_BY_FILTER[show] };
  const pagination = getPagination<number>();
  const query = { ...filter, before: pagination.cursor, limit: PAGE_SIZE };
  const pollState = usePolling(() => callApi("GET /api/history", query), [query]);
  // While a row is open, the list keeps its rows, so that new entries do not push that row out of view.
  const [snapshot, setSnapshot] = useState<
    { queryKey: string; page: typeof pollState.data; openCount: number } | undefined
  >(undefined);
  const queryKey = JSON.stringify(query);
  const activeSnapshot = snapshot?.queryKey === queryKey && snapshot.openCount > 0 ? snapshot : undefined;
  const page = activeSnapshot?.page ?? pollState.data;
  const handleToggle = (isOpen: boolean): void =>
    setSnapshot({ queryKey, page, openCount: (activeSnapshot?.openCount ?? 0) + (isOpen ? 1 : -1) });
  const isFiltered = show !== "all" || keyFilter.search || keyFilter.since || keyFilter.until;
  return (
    <AsyncContent state={{ ...pollState, data: page }}>
      {({ items, next }) => (
        <>
          {items.length === 0 && (
            <EmptyState>{isFiltered ? "No history entry matches this filter." : "Nothing has run yet."}</EmptyState>
          )}
          {items.map((entry) => (
            <HistoryRow
              key={`${queryKey} ${entry.sequence}`}
              entry={entry}
              showTrigger={keyFilter.name === undefined}
              onToggle={handleToggle}
            />
          ))}
          <Pagination state={pagination} next={next} />
        </>
      )}
    </AsyncContent>
  );
}

interface HistoryRowProps {
  entry: HistoryEntry;
  showTrigger: boolean;
  onToggle(isOpen: boolean): void;
}

function HistoryRow({ entry, showTrigger, onToggle }: HistoryRowProps) {
  const [open, setOpen] = useState(false);
  const handleToggle = (isOpen: boolean): void => {
    setOpen(isOpen);
    onToggle(isOpen);
  };
  const { count, more, attempt = 1 } = entry;
  return (
    <details class="history-row" onToggle={(event) => handleToggle(event.currentTarget.open)}>
      <summary>
        <span>
          <Badge kind={entry.outcome} />
        </span>
        <span class="entry-summary">
          {showTrigger && (
            <b>
              <KeyLabel value={entry.trigger} />
            </b>
          )}
          {attempt > 1 && <span class="tag">attempt {attempt}</span>}
          {(count > 1 || more) && <span class="tag">{`${more ? "over " : ""}${pluralize(count, "occurrence")}`}</span>}
          <span class="muted">{summarizeEntry(entry)}</span>
        </span>
        <span class="duration">{entry.duration === undefined ? "" : formatDuration(entry.duration)}</span>
        <Time at={entry.at} isPast />
      </summary>
      {open && <HistoryDetails entry={entry} />}
    </details>
  );
}

const formatDetailValue = (value: unknown): string => (typeof value === "string" ? value : formatJson(value));

function HistoryDetails({ entry }: { entry: HistoryEntry }) {
  const details = Object.entries(entry.detail ?? {})
    .map(([field, value]): [string, string] => [field, formatDetailValue(value)])
    .filter(([, text]) => text !== "");
  const isBlock = ([field, text]: [string, string]): boolean => OUTPUT_FIELDS.includes(field) || text.includes("\n");
  const latenessMs = entry.startedAt && Date.parse(entry.startedAt) - Date.parse(entry.scheduledAt);
  return (
    <div class="history-details">
      <PropertyList
        properties={{
          Trigger: <TriggerLink trigger={entry.trigger} />,
          Due: <Time at={entry.scheduledAt} />,
          Until: entry.until && <Time at={entry.until} />,
          Started: entry.startedAt && <Time at={entry.startedAt} isPast />,
          "Late by": latenessMs && entry.attempt === 1 ? formatDuration(latenessMs) : undefined,
          Occurrences: entry.count > 1 ? formatNumber(entry.count) : undefined,
          Reason: entry.reason,
          Message: entry.message,
          Node: entry.node,
          "Fire id": entry.fireId && (
            <a href={buildHref("fire", { id: entry.fireId })}>
              <code>{entry.fireId}</code>
            </a>
          ),
        }}
      />
      <PropertyList properties={Object.fromEntries(details.filter((detail) => !isBlock(detail)))} />
      {entry.error && <OutputBlock label="error" text={entry.error} />}
      {details.filter(isBlock).map(([field, text]) => (
        <OutputBlock key={field} label={field} text={text} />
      ))}
      <p class="note muted">New entries are hidden while a run is open.</p>
    </div>
  );
}

// biome-ignore lint/suspicious/noControlCharactersInRegex: programs colour their output for a terminal
const ANSI_ESCAPE_CODES = /\u001b\[[\d;?]*[A-Za-z]/g;

export function OutputBlock({ label, text }: { label: string; text: string }) {
  return (
    <figure class="output">
      <figcaption>{formatFieldLabel(label)}</figcaption>
      <pre>{text.replace(ANSI_ESCAPE_CODES, "")}</pre>
    </figure>
  );
}

export function JsonBlock({ label, value }: { label: string; value: unknown }) {
  return value === undefined ? null : <OutputBlock label={label} text={formatJson(value)} />;
}

export function FireList({ fires }: { fires: readonly Fire[] }) {
  return (
    <ul class="list">
      {fires.map((fire) => (
        <li key={fire.id}>
          <div class="list-row fire">
            <TriggerLink trigger={fire.trigger} />
            <a href={buildHref("fire", { id: fire.id })} title="Open this fire">
              <Badge kind={fire.state} /> ›
            </a>
            {fire.attempt > 1 && <span class="tag">attempt {fire.attempt}</span>}
            {fire.node && <span class="tag">on {fire.node}</span>}
            <Time at={fire.finishedAt ?? fire.dueAt ?? fire.startedAt} isPast={fire.state !== "pending"} />
            {fire.state === "pending" && (
              <FireActions
                actions={["Cancel"]}
                target={`this fire of ${formatKey(fire.trigger)}`}
                selection={{ ids: [fire.id] }}
              />
            )}
            {fire.state === "running" && (
              <ActionButton
                label="Interrupt"
                target={formatKey(fire.trigger)}
                confirmation={`Interrupt this run of ${formatKey(fire.trigger)}?`}
                danger
                onExecute={() => callApi("POST /api/fires/interrupt", { id: fire.id }).then(formatInterruptResult)}
              />
            )}
          </div>
          {fire.waitingFor && <p class="muted">Waits for: {fire.waitingFor}</p>}
        </li>
      ))}
    </ul>
  );
}
