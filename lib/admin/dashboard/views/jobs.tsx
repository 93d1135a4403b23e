import { callApi, type Job } from "../api.ts";
import { ActionButton, describeNewFire } from "../components/actions.tsx";
import {
  AsyncContent,
  Badge,
  CountedAt,
  getPagination,
  Heading,
  KeyLabel,
  Pagination,
  SearchInput,
  Table,
} from "../components/widgets.tsx";
import { formatExactDuration, formatKey, formatNumber, pluralize, toKeyId } from "../format.ts";
import { usePolling, useStatus } from "../polling.ts";
import { buildHref, type ViewParams } from "../router.ts";

export function JobsView({ search }: ViewParams) {
  const pagination = getPagination<string>();
  const query = { search, after: pagination.cursor, limit: 50, withQueues: true };
  const pollState = usePolling(() => callApi("GET /api/jobs", query), [query]);
  return (
    <>
      <Heading title="Jobs">
        <span class="muted">{pluralize(useStatus().stats?.jobs, "job")}</span>
      </Heading>
      <section class="panel" aria-label="Jobs">
        <header>
          <SearchInput label="Search jobs" value={search} />
          <CountedAt subject="Fires" at={pollState.data?.items[0]?.queue?.at} />
        </header>
        <AsyncContent state={pollState}>
          {({ items, next }) => (
            <>
              <Table
                rows={items}
                getRowKey={toKeyId}
                emptyMessage={
                  search
                    ? `No job matches “${search}”.`
                    : "There are no jobs. A trigger that names a handler needs none."
                }
                columns={{
                  Job: (job) => (
                    <>
                      <a class="name" href={buildHref("job", { name: job.name, group: job.group })}>
                        <KeyLabel value={job} />
                      </a>{" "}
                      {job.paused && <Badge kind="paused" />}
                      {job.otherPause && <span class="tag is-paused">{job.otherPause}</span>}
                      <p class="muted">{job.description}</p>
                    </>
                  ),
                  Handler: ({ handler }) => <code>{handler}</code>,
                  Rules: formatPolicy,
                  Fires: ({ queue }) => queue && <QueueTags queue={queue} />,
                  See: ({ name: job, group: jobGroup }) => (
                    <span class="links">
                      <a href={buildHref("triggers", { job, jobGroup })}>Triggers</a>
                      <a href={buildHref("history", { job, jobGroup })}>History</a>
                    </span>
                  ),
                  Actions: (job) => <JobActions job={job} />,
                }}
              />
              <Pagination state={pagination} next={next} />
            </>
          )}
        </AsyncContent>
      </section>
    </>
  );
}

function QueueTags({
  queue: { pending, running, failedFires },
}: {
  queue: Record<"pending" | "running" | "failedFires", number>;
}) {
  return (
    <span class="chips">
      {Object.entries({ pending, running, failed: failedFires }).map(
        ([state, count]) =>
          count > 0 && <span key={state} class={`tag is-${state}`}>{`${formatNumber(count)} ${state}`}</span>,
      )}
    </span>
  );
}

export function formatPolicy({
  concurrency,
  rateLimit,
  overlap,
  timeout,
  retry,
  recover,
  after,
  onSuccess,
  onFailure,
}: Job): string {
  const rules = [
    `overlap: ${overlap}`,
    timeout && `timeout ${formatExactDuration(timeout)}`,
    retry && `up to ${pluralize(retry.attempts, "attempt")}`,
    concurrency && `at most ${concurrency.max} at once${concurrency.by ? ` for each ${concurrency.by}` : ""}`,
    rateLimit &&
      `at most ${rateLimit.max} in ${formatExactDuration(rateLimit.per)}${rateLimit.by ? ` for each ${rateLimit.by}` : ""}`,
    !recover && "at most once",
    after.length > 0 && `after ${after.map(formatKey).join(" and ")}`,
    onSuccess.length > 0 && `then ${onSuccess.map(formatKey).join(", ")}`,
    onFailure.length > 0 && `on failure ${onFailure.map(formatKey).join(", ")}`,
  ];
  return rules.filter(Boolean).join(" · ");
}

export function JobActions({ job: { group, name, paused } }: { job: Job }) {
  const key = { group, name };
  const target = formatKey(key);
  return (
    <div class="actions">
      <ActionButton
        label="Fire now"
        target={target}
        confirmation={`Run ${target} now?`}
        onExecute={async (requestId) =>
          describeNewFire(target, await callApi("POST /api/jobs/fire", { ...key, requestId }))
        }
      />
      <ActionButton
        label={paused ? "Resume" : "Pause"}
        target={target}
        onExecute={async () => {
          await callApi(paused ? "POST /api/jobs/resume" : "POST /api/jobs/pause", key);
          if (!paused) return `Paused the job ${target}.`;
          const { otherPause } = await callApi("GET /api/jobs/get", key);
          return otherPause
            ? `Removed the pause of the job ${target}, but ${otherPause}.`
            : `Resumed the job ${target}.`;
        }}
      />
    </div>
  );
}
