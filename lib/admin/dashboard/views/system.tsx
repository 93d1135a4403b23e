import { callApi } from "../api.ts";
import { AsyncContent, Badge, Heading, Panel, PropertyList, Table, Time } from "../components/widgets.tsx";
import { formatNumber, pluralize } from "../format.ts";
import { usePolling, useStatus } from "../polling.ts";

export function SystemView() {
  const { health, stats, ...status } = useStatus();
  const { store, broker } = health;
  const renderHealthBadge = (component: (typeof health.failing)[number]) => (
    <Badge kind={health.failing.includes(component) || (component === "store" && !stats) ? "unhealthy" : "healthy"} />
  );
  const details = Object.entries(store.details ?? {}).map(([field, value]) => [field, value.toLocaleString()]);
  return (
    <>
      <Heading title="System" />
      <div class="columns">
        <Panel title="Scheduler" headerContent={renderHealthBadge("scheduler")}>
          <PropertyList
            properties={{
              State: health.state,
              Node: <code>{status.node}</code>,
              Version: status.version,
              "Time zone": status.timeZone,
              "Page times": `${Intl.DateTimeFormat().resolvedOptions().timeZone}, this browser's zone`,
            }}
          />
        </Panel>
        <Panel title="Store" headerContent={renderHealthBadge("store")}>
          <PropertyList
            properties={{
              Kind: store.kind,
              Problem: store.problem && <span class="error">{store.problem}</span>,
              Triggers: `${formatNumber(stats?.active)} active, ${formatNumber(stats?.removed)} finished or removed`,
              Jobs: formatNumber(stats?.jobs),
              Calendars: formatNumber(stats?.calendars),
              ...Object.fromEntries(details),
            }}
          />
        </Panel>
      </div>
      {broker && (
        <Panel title="Broker" headerContent={renderHealthBadge("broker")}>
          <PropertyList
            properties={{
              Address: <code>{broker.name}</code>,
              [broker.connected ? "Connected since" : "Disconnected since"]: <Time at={broker.since} />,
            }}
          />
        </Panel>
      )}
      <NodesPanel />
    </>
  );
}

function NodesPanel() {
  const { node: currentNode, now } = useStatus();
  const pollState = usePolling(() => callApi("GET /api/nodes"));
  return (
    <Panel title="Cluster nodes">
      <AsyncContent state={pollState}>
        {({ items, lost }) => (
          <Table
            rows={[...items, ...lost]}
            getRowKey={({ id }) => id}
            emptyMessage="No node is registered. Only schedulers that are started on a PostgreSQL store or a shared directory form a cluster."
            columns={{
              Node: ({ id }) => (
                <>
                  <code>{id}</code> {id === currentNode && <span class="tag">this node</span>}
                </>
              ),
              State: (node) =>
                "lostAt" in node ? (
                  <>
                    <Badge kind="lost" /> <Time at={node.lostAt} isPast />
                    {node.runs > 0 && <p class="muted">{pluralize(node.runs, "run")} recovered</p>}
                  </>
                ) : (
                  <Badge kind={node.leaseUntil > now ? "on" : "lost"} />
                ),
              Process: ({ host, pid }) => `${pid} on ${host}`,
              Started: ({ startedAt }) => <Time at={startedAt} />,
              Handlers: ({ handlers }) => handlers.join(", "),
            }}
          />
        )}
      </AsyncContent>
    </Panel>
  );
}
