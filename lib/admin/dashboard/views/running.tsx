import { callApi } from "../api.ts";
import { FireList } from "../components/runs.tsx";
import {
  AsyncContent,
  EmptyState,
  getPagination,
  Heading,
  JobFilterTag,
  Pagination,
  SegmentedControl,
} from "../components/widgets.tsx";
import { formatNumber } from "../format.ts";
import { usePolling, useStatus } from "../polling.ts";
import { buildHref, updateViewParams, type ViewParams } from "../router.ts";

const STATE_LABELS = { running: "Running", pending: "Pending" };

export function RunningView({ show, job, jobGroup }: ViewParams) {
  const state = show === "pending" ? "pending" : "running";
  const { running, pending } = useStatus().stats ?? {};
  const pagination = getPagination<string>();
  const pollState = usePolling(
    () => callApi("GET /api/fires", { state, job, jobGroup, after: pagination.cursor, limit: 50 }),
    [state, job, jobGroup, pagination.cursor],
  );
  return (
    <>
      <Heading title="Running and pending">
        {job === undefined && (
          <span class="muted">{`${formatNumber(running)} running, ${formatNumber(pending)} pending`}</span>
        )}
        <JobFilterTag job={job} href={buildHref("running", { show })} />
      </Heading>
      <section class="panel" aria-label="Running and pending">
        <header>
          <SegmentedControl
            label="State"
            options={STATE_LABELS}
            value={state}
            onChange={(show) => updateViewParams({ show })}
          />
        </header>
        <AsyncContent state={pollState}>
          {({ items, next }) => (
            <>
              {items.length === 0 ? <EmptyState>Nothing is {state}.</EmptyState> : <FireList fires={items} />}
              <Pagination state={pagination} next={next} />
            </>
          )}
        </AsyncContent>
      </section>
    </>
  );
}
