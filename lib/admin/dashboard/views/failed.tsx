import type { ApiResult } from "../../routes/index.ts";
import { callApi } from "../api.ts";
import { FireActions } from "../components/fire-actions.tsx";
import { JsonBlock, OutputBlock } from "../components/runs.tsx";
import { AsyncContent, EmptyState, Heading, JobFilterTag, KeyLabel, Time } from "../components/widgets.tsx";
import { formatKey, pluralize } from "../format.ts";
import { usePolling } from "../polling.ts";
import { buildHref, type ViewParams } from "../router.ts";

const MAX_LISTED_FIRES = 20;
const ACTIONS = ["Retry", "Delete"] as const;

export function FailedView({ job, jobGroup }: ViewParams) {
  const filter = { job, jobGroup };
  const pollState = usePolling(() => callApi("GET /api/fires/errors", filter), [filter]);
  const count = usePolling(() => callApi("GET /api/fires/count", { ...filter, state: "failed" }), [filter]).data?.count;
  const selection = { state: "failed", job: job === undefined ? undefined : { name: job, group: jobGroup } } as const;
  return (
    <>
      <Heading title="Failed fires">
        <span class="muted">{pluralize(count, "fire")}</span>
        <JobFilterTag job={job} href={buildHref("failed")} />
        {Boolean(count) && (
          <FireActions actions={ACTIONS} isAll target={pluralize(count, "failed fire")} selection={selection} />
        )}
      </Heading>
      <section class="panel" aria-label="Failed fires">
        <AsyncContent state={pollState}>
          {({ items, more }) =>
            items.length === 0 ? (
              <EmptyState>No failed fire is retained.</EmptyState>
            ) : (
              <ul class="list">
                {items.map((group) => (
                  <ErrorGroup key={group.ids.at(-1)} {...group} />
                ))}
                {more && (
                  <li class="muted">
                    These groups contain only some of the failed fires. A job's page links to its own.
                  </li>
                )}
              </ul>
            )
          }
        </AsyncContent>
      </section>
    </>
  );
}

function ErrorGroup({ ids, latest }: ApiResult<"GET /api/fires/errors">["items"][number]) {
  const owner = latest.job ?? latest.trigger;
  const countLabel = pluralize(ids.length, "fire");
  return (
    <li>
      <div class="list-row">
        <b>
          <KeyLabel value={owner} />
        </b>
        <span class="tag is-failed">{countLabel}</span>
        <Time at={latest.finishedAt} isPast />
        <FireActions actions={ACTIONS} target={`${countLabel} of ${formatKey(owner)}`} selection={{ ids }} />
      </div>
      <details class="error-group">
        <summary>{latest.error?.message.split("\n", 1)[0] ?? latest.message}</summary>
        <JsonBlock label="data of the latest" value={latest.data} />
        {latest.error?.stack && <OutputBlock label="stack of the latest" text={latest.error.stack} />}
        {ids.slice(0, MAX_LISTED_FIRES).map((id) => (
          <div key={id} class="list-row note">
            <a href={buildHref("fire", { id })}>
              <code>{id}</code>
            </a>
            <FireActions actions={ACTIONS} target={`fire ${id}`} selection={{ ids: [id] }} />
          </div>
        ))}
      </details>
    </li>
  );
}
