import type { ApiResult } from "../../routes/index.ts";
import { callApi } from "../api.ts";
import {
  AsyncContent,
  Badge,
  EmptyState,
  getPagination,
  Heading,
  Pagination,
  Panel,
  SearchInput,
  Table,
  Time,
} from "../components/widgets.tsx";
import { usePolling, useStatus } from "../polling.ts";
import { buildHref, type ViewParams } from "../router.ts";

type Dispatch = ApiResult<"GET /api/dispatch">;

const PAGE_SIZE = 50;
const MAX_LISTED_NAMES = 8;

export function HostsView({ search }: ViewParams) {
  const { dispatch } = useStatus();
  return (
    <>
      <Heading title="Hosts and agents">{dispatch && <SearchInput label="Search launches" value={search} />}</Heading>
      {dispatch ? (
        <DispatchPanels search={search} />
      ) : (
        <section class="panel">
          <EmptyState>
            No agent manager runs here. Declare pools and launches to start agents on other machines.
          </EmptyState>
        </section>
      )}
    </>
  );
}

function DispatchPanels({ search }: ViewParams) {
  const pagination = getPagination<string>();
  const query = { search, after: pagination.cursor, limit: PAGE_SIZE };
  const pollState = usePolling(() => callApi("GET /api/dispatch", query), [query]);
  return (
    <AsyncContent state={pollState}>
      {({ pools, hosts, launches }) => (
        <>
          <PoolsPanel pools={pools.map((pool) => ({ ...pool, live: selectLiveServers(pool, hosts) }))} />
          <HostsPanel hosts={hosts} />
          <Panel title="Launches">
            <LaunchTable launches={launches.items} />
            <Pagination state={pagination} next={launches.next} />
          </Panel>
        </>
      )}
    </AsyncContent>
  );
}

/** Hosts report through the broker, so their states are unknown while it is disconnected. */
const useIsBrokerDown = (): boolean => useStatus().health.broker?.connected === false;

function formatNames(names: readonly string[]): string {
  const omittedCount = names.length - MAX_LISTED_NAMES;
  return names.slice(0, MAX_LISTED_NAMES).join(", ") + (omittedCount > 0 ? ` and ${omittedCount} more` : "") || "–";
}

/** A server is live in a pool if it is for every application that has a launch on that pool. */
function selectLiveServers({ servers, liveServers }: Dispatch["pools"][number], hosts: Dispatch["hosts"]): Set<string> {
  const aliveNames = new Set(hosts.filter((host) => host.alive).map((host) => host.name));
  return liveServers.reduce(
    (live, entry) => live.intersection(new Set(entry.servers)),
    aliveNames.intersection(new Set(servers)),
  );
}

function PoolsPanel({ pools }: { pools: (Dispatch["pools"][number] & { live: Set<string> })[] }) {
  const isBrokerDown = useIsBrokerDown();
  return (
    <Panel title="Pools">
      <Table
        rows={pools}
        getRowKey={({ name }) => name}
        emptyMessage="There are no pools."
        columns={{
          Pool: ({ name }) => <b>{name}</b>,
          Alive: ({ servers, live }) => (isBrokerDown ? "unknown" : `${live.size} of ${servers.length}`),
          Servers: ({ servers, live }) => (
            <span class="chips">
              {servers.map((server) => (
                <span key={server} class={!isBrokerDown && live.has(server) ? "chip is-on" : "chip is-off"}>
                  {server} {!isBrokerDown && !live.has(server) && <span class="muted">down</span>}
                </span>
              ))}
            </span>
          ),
        }}
      />
    </Panel>
  );
}

function HostsPanel({ hosts }: Pick<Dispatch, "hosts">) {
  const isBrokerDown = useIsBrokerDown();
  return (
    <Panel title="Hosts">
      <Table
        rows={hosts}
        getRowKey={({ application, name }) => `${application}|${name}`}
        emptyMessage="No host has reported yet. Start one with citrine host."
        columns={{
          Host: ({ name }) => <b>{name}</b>,
          State: ({ state }) => <Badge kind={isBrokerDown ? "unknown" : state} />,
          Application: ({ application }) => application,
          "Last seen": ({ lastSeen }) => <Time at={lastSeen} isPast />,
          Load: ({ load }) => load,
          "ASAP launches": ({ launches }) => formatNames(launches),
        }}
      />
    </Panel>
  );
}

function LaunchTable({ launches }: { launches: Dispatch["launches"]["items"] }) {
  const isBrokerDown = useIsBrokerDown();
  return (
    <Table
      rows={launches}
      getRowKey={({ name }) => name}
      emptyMessage="There are no launches here."
      columns={{
        Launch: ({ name, paused }) => (
          <>
            <a class="name" href={buildHref("history", { job: name })}>
              {name}
            </a>{" "}
            {paused && <Badge kind="paused" />}
          </>
        ),
        Mode: ({ asap, mode }) => `${asap ? "ASAP" : "scheduled"}, ${mode}`,
        Pool: ({ pool }) => pool,
        Agents: ({ agents }) => formatNames(agents),
        Placement: ({ summary, hosts }) => (
          <>
            {isBrokerDown ? "unknown while the broker is disconnected" : summary}
            {hosts.map(({ name, error }) => error && <p key={name} class="error">{`${name}: ${error}`}</p>)}
          </>
        ),
      }}
    />
  );
}
