import type { ApiResult } from "../../routes/index.ts";
import { callApi, type Fire } from "../api.ts";
import { DependencyGraph } from "../components/dependency-graph.tsx";
import { FireActions } from "../components/fire-actions.tsx";
import { LogPanel } from "../components/log-panel.tsx";
import { HistoryList, JsonBlock, OutputBlock } from "../components/runs.tsx";
import { AsyncContent, Badge, Heading, KeyLabel, Panel, PropertyList, Table, Time } from "../components/widgets.tsx";
import { formatJson } from "../format.ts";
import { usePolling } from "../polling.ts";
import { buildHref, type ViewParams } from "../router.ts";

type Workflow = ApiResult<"GET /api/fires/workflow">;

const ACTIONS_BY_STATE = {
  pending: ["Cancel"],
  running: ["Cancel"],
  succeeded: ["Delete"],
  failed: ["Retry", "Delete"],
  cancelled: ["Retry", "Delete"],
} as const;

export function FireView({ id = "", search }: ViewParams) {
  const pollState = usePolling(() => callApi("GET /api/fires/get", { id }));
  const workflow = usePolling(() => callApi("GET /api/fires/workflow", { id })).data;
  const fire = pollState.error?.code === "NOT_FOUND" ? undefined : pollState.data;
  return (
    <>
      <Heading title={fire ? <KeyLabel value={fire.trigger} /> : "Fire"}>
        {fire && <Badge kind={fire.state} />}
        {fire && <FireActions actions={ACTIONS_BY_STATE[fire.state]} target="this fire" selection={{ ids: [id] }} />}
      </Heading>
      <Panel title="Fire">
        <AsyncContent state={pollState}>{(fire) => <FireDetails fire={fire} />}</AsyncContent>
      </Panel>
      {fire && workflow && <WorkflowPanels id={id} workflow={workflow} />}
      <LogPanel id={id} search={search} />
      <Panel title="Attempts">
        <HistoryList filter={{ fire: id }} show="all" />
      </Panel>
    </>
  );
}

function FireDetails({ fire }: { fire: Fire }) {
  return (
    <>
      <PropertyList
        properties={{
          Id: <code>{fire.id}</code>,
          Job: fire.job && (
            <a href={buildHref("job", fire.job)}>
              <KeyLabel value={fire.job} />
            </a>
          ),
          Cause: fire.cause,
          Attempt: fire.attempt,
          Node: fire.node,
          Due: <Time at={fire.dueAt ?? fire.scheduledAt} />,
          Started: fire.startedAt && <Time at={fire.startedAt} isPast />,
          Finished: fire.finishedAt && <Time at={fire.finishedAt} isPast />,
          "Waits for": fire.waitingFor,
          Message: fire.message,
        }}
      />
      <JsonBlock label="data" value={fire.data} />
      <JsonBlock label="progress" value={fire.progress} />
      <JsonBlock label="result" value={fire.result} />
      {fire.error && <OutputBlock label="error" text={fire.error.stack ?? fire.error.message} />}
    </>
  );
}

function WorkflowPanels({ id, workflow: { steps, fires, more } }: { id: string; workflow: Workflow }) {
  return (
    <>
      {fires.length > 1 && (
        <Panel title="Dependencies">
          <DependencyGraph fires={fires} currentId={id} />
        </Panel>
      )}
      {steps.length > 0 && (
        <Panel title="Steps">
          <Table
            rows={steps}
            getRowKey={({ name }) => name}
            emptyMessage=""
            columns={{
              Step: ({ name }) => <b>{name}</b>,
              Result: ({ result, wakeAt }) =>
                wakeAt ? (
                  <>
                    Sleeps until <Time at={wakeAt} />
                  </>
                ) : (
                  <code>{formatJson(result)}</code>
                ),
            }}
          />
        </Panel>
      )}
      {more && <p class="muted">Some steps or related fires are not shown.</p>}
    </>
  );
}
