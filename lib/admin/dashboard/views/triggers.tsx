import type { ApiInput } from "../../routes/index.ts";
import { callApi } from "../api.ts";
import { TriggerStateButton } from "../components/actions.tsx";
import {
  AsyncContent,
  Badge,
  getPagination,
  Heading,
  JobFilterTag,
  OverdueBadge,
  Pagination,
  SearchInput,
  SegmentedControl,
  Table,
  Time,
  TriggerLink,
} from "../components/widgets.tsx";
import { formatNumber, pluralize, toKeyId } from "../format.ts";
import { usePolling } from "../polling.ts";
import { buildHref, updateViewParams, type ViewParams } from "../router.ts";

const PAGE_SIZE = 50;
const LIST_LABELS = { active: "Active", next: "Due next", removed: "Finished and removed" };

const MAX_DUE_TRIGGERS = 5000;

/** The order by due time has no cursor, so this pages by offset. */
async function loadDuePage(filter: ApiInput<"GET /api/triggers">, offset: number) {
  const end = offset + PAGE_SIZE;
  const { items } = await callApi("GET /api/triggers", {
    ...filter,
    order: "next",
    limit: Math.min(end + 1, MAX_DUE_TRIGGERS),
  });
  return { items: items.slice(offset, end), next: items.length > end ? String(end) : undefined };
}

export function TriggersView({ list = "active", search, job, jobGroup }: ViewParams) {
  const filter = { removed: list === "removed", search, job, jobGroup };
  const pagination = getPagination<string>();
  const { cursor } = pagination;
  const pollState = usePolling(
    () =>
      list === "next"
        ? loadDuePage(filter, Number(cursor ?? 0))
        : callApi("GET /api/triggers", { ...filter, after: cursor, limit: PAGE_SIZE }),
    [filter, list, cursor],
  );
  const totalCount = usePolling(() => callApi("GET /api/triggers/count", filter), [filter]).data?.count;
  return (
    <>
      <Heading title="Triggers">
        <span class="muted">{totalCount !== undefined && pluralize(totalCount, "trigger")}</span>
        <JobFilterTag job={job} href={buildHref("triggers", { list, search })} />
      </Heading>
      <section class="panel" aria-label="Triggers">
        <header>
          <SearchInput label="Search triggers" value={search} />
          <SegmentedControl
            label="List"
            options={LIST_LABELS}
            value={list}
            onChange={(list) => updateViewParams({ list })}
          />
        </header>
        <AsyncContent state={pollState}>
          {({ items, next }) => (
            <>
              <Table
                rows={items}
                getRowKey={toKeyId}
                emptyMessage={search ? `No trigger here matches “${search}”.` : "There are no triggers here."}
                columns={{
                  Trigger: (trigger) => (
                    <>
                      <TriggerLink trigger={trigger} />{" "}
                      {trigger.recentFailures > 0 && (
                        <span class="tag is-failed">{formatNumber(trigger.recentFailures)} failed in 24 h</span>
                      )}
                    </>
                  ),
                  State: (trigger) => (
                    <>
                      <Badge kind={trigger.state} /> <OverdueBadge trigger={trigger} />
                    </>
                  ),
                  Schedule: ({ meaning }) => meaning,
                  Last: ({ previousFireTime }) => <Time at={previousFireTime} isPast />,
                  [filter.removed ? "Ended" : "Next"]: (trigger: (typeof items)[number]) => (
                    <Time
                      at={trigger.state === "paused" ? undefined : (trigger.removedAt ?? trigger.nextFireTime)}
                      isPast={filter.removed}
                    />
                  ),
                  Actions: (trigger) => <TriggerStateButton trigger={trigger} />,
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
