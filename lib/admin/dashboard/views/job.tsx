import { useRef } from "preact/hooks";
import { CitrineError, getErrorMessage } from "../../../common/errors.ts";
import type { FullKey } from "../../../model/keys.ts";
import type { ApiResult } from "../../routes/index.ts";
import { callApi } from "../api.ts";
import { ActionButton, describeNewFire } from "../components/actions.tsx";
import { BarChart } from "../components/bar-chart.tsx";
import { FireActions } from "../components/fire-actions.tsx";
import { HistoryList, OutcomeFilter } from "../components/runs.tsx";
import {
  AsyncContent,
  Badge,
  CountedAt,
  Heading,
  KeyLabel,
  Panel,
  PropertyList,
  SegmentedControl,
  Time,
} from "../components/widgets.tsx";
import { formatDuration, formatKey, formatNumber, pluralize } from "../format.ts";
import { usePolling, useStatus } from "../polling.ts";
import { buildHref, updateViewParams, type ViewParams } from "../router.ts";
import { formatPolicy, JobActions } from "./jobs.tsx";

type Activity = ApiResult<"GET /api/jobs/activity">;

const MAX_NOTES = 2;
const RANGE_LABELS = { "1h": "1h", "24h": "24h", "7d": "7d" };

export function JobView({ name = "", group = "DEFAULT", range: rangeParam, show }: ViewParams) {
  const range = rangeParam === "24h" || rangeParam === "7d" ? rangeParam : "1h";
  const key = { group, name };
  const pollState = usePolling(() => callApi("GET /api/jobs/get", key));
  const explanation = usePolling(() => callApi("GET /api/jobs/explain", key)).data;
  const activityState = usePolling(() => callApi("GET /api/jobs/activity", { ...key, range }), [range]);
  // The last notes describe pending fires, and what they wait for.
  const notes = [...new Set(explanation?.notes)].slice(-MAX_NOTES);
  const { readOnly } = useStatus();
  return (
    <AsyncContent state={pollState}>
      {(job) => (
        <>
          <Heading title={<KeyLabel value={key} />}>
            {job.paused && <Badge kind="paused" />}
            {job.otherPause && <span class="tag is-paused">{job.otherPause}</span>}
            <JobActions job={job} />
          </Heading>
          <div class="columns">
            <Panel title="Limits and state">
              <PropertyList
                properties={{
                  Rules: formatPolicy(job),
                  Last: explanation?.last,
                  Notes: notes.length > 0 ? notes.map((note) => <p key={note}>{note}</p>) : undefined,
                }}
              />
            </Panel>
            <QueuePanel job={key} queue={activityState.data?.queue} />
          </div>
          <div class="filters">
            <SegmentedControl
              label="Time range"
              options={RANGE_LABELS}
              value={range}
              onChange={(range) => updateViewParams({ range })}
            />
          </div>
          <AsyncContent state={activityState}>
            {(activity) => <ActivityCharts activity={activity} unit={range === "1h" ? "minute" : "hour"} />}
          </AsyncContent>
          {!readOnly && <EnqueuePanel job={key} />}
          <Panel title="History" headerContent={<OutcomeFilter show={show} />}>
            <HistoryList filter={{ job: name, jobGroup: group }} show={show} />
          </Panel>
        </>
      )}
    </AsyncContent>
  );
}

function QueuePanel({ job, queue }: { job: FullKey; queue: Activity["queue"] | undefined }) {
  const cancelButton = Boolean(queue?.pending) && (
    <FireActions
      actions={["Cancel"]}
      isAll
      target={`pending fires of ${formatKey(job)}`}
      selection={{ job, state: "pending" }}
    />
  );
  const filter = { job: job.name, jobGroup: job.group };
  return (
    <Panel title="Queue" headerContent={cancelButton}>
      <PropertyList
        properties={{
          Pending: (
            <a href={buildHref("running", { ...filter, show: "pending" })}>{pluralize(queue?.pending, "fire")}</a>
          ),
          Blocked: queue?.blocked
            ? `${formatNumber(queue.blocked)} of those, by a limit, a pause or a dependency`
            : undefined,
          Running: <a href={buildHref("running", filter)}>{pluralize(queue?.running, "fire")}</a>,
          "Oldest due": queue?.oldestDueAge ? `${formatDuration(queue.oldestDueAge)} ago` : "–",
          Failed: <a href={buildHref("failed", filter)}>{pluralize(queue?.failedFires, "fire")}</a>,
        }}
      />
      <CountedAt subject="Fires" at={queue?.at} />
    </Panel>
  );
}

function ActivityCharts({ activity: { items, exactSince }, unit }: { activity: Activity; unit: string }) {
  const toPoints = (field: Exclude<keyof Activity["items"][number], "from">) =>
    items.map((item) => ({ at: item.from, value: item[field] }));
  return (
    <>
      <div class="charts">
        <BarChart title="Queue depth" kind="running" points={toPoints("maxPending")} />
        <BarChart
          title="Age of the oldest due fire"
          kind="overdue"
          points={toPoints("maxAge")}
          formatValue={formatDuration}
        />
      </div>
      <div class="charts">
        <BarChart title={`Successes per ${unit}`} kind="succeeded" points={toPoints("succeeded")} />
        <BarChart title={`Failures per ${unit}`} kind="failed" points={toPoints("failed")} />
        <BarChart title="Mean duration" kind="running" points={toPoints("meanDuration")} formatValue={formatDuration} />
      </div>
      {exactSince && (
        <p class="muted">
          Before <Time at={exactSince} />, the counts may be too low, because history has been trimmed.
        </p>
      )}
    </>
  );
}

function parseData(text: string): unknown {
  try {
    return text.trim() === "" ? undefined : JSON.parse(text);
  } catch (cause) {
    throw new CitrineError("INVALID_INPUT", `Data is not valid JSON: ${getErrorMessage(cause)}.`, { cause });
  }
}

function EnqueuePanel({ job }: { job: FullKey }) {
  const input = useRef<HTMLTextAreaElement>(null);
  const target = formatKey(job);
  const readText = (): string => input.current?.value ?? "";
  return (
    <Panel title="Run with data">
      <div class="enqueue">
        <textarea ref={input} aria-label="Data as JSON" placeholder={'{ "order": 17 }'} rows={3} />
        <div class="actions">
          <ActionButton
            label="Enqueue"
            getInput={readText}
            target={target}
            onExecute={async (key) =>
              describeNewFire(target, await callApi("POST /api/fires", { job, data: parseData(readText()), key }))
            }
          />
          <ActionButton
            label="Fire with data"
            getInput={readText}
            target={target}
            confirmation={`Run ${target} now, even if it is paused?`}
            onExecute={async (requestId) =>
              describeNewFire(
                target,
                await callApi("POST /api/jobs/fire", { ...job, data: parseData(readText()), requestId }),
              )
            }
          />
        </div>
      </div>
    </Panel>
  );
}
