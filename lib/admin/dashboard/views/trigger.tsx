import { useEffect } from "preact/hooks";
import type { FullKey } from "../../../model/keys.ts";
import type { ApiResult } from "../../routes/index.ts";
import { callApi, type Trigger } from "../api.ts";
import { TriggerActions } from "../components/actions.tsx";
import { FireList, HistoryList, JsonBlock, OutcomeFilter } from "../components/runs.tsx";
import { Timeline } from "../components/timeline.tsx";
import { AsyncContent, Badge, Heading, KeyLabel, Panel, PropertyList, Time } from "../components/widgets.tsx";
import { formatNumber, toKeyId } from "../format.ts";
import { usePolling } from "../polling.ts";
import { buildHref, type ViewParams } from "../router.ts";

export function TriggerView({ name = "", group = "DEFAULT", range, show }: ViewParams) {
  const key = { group, name };
  const pollState = usePolling(() => callApi("GET /api/triggers/explain", key));
  const isMissing = pollState.error?.code === "NOT_FOUND";
  const trigger = isMissing ? undefined : pollState.data?.trigger;
  // A fire without a trigger has its job's key in place of a trigger's, so its links lead here.
  useEffect(() => {
    if (!isMissing) return;
    const { hash } = location;
    const openJob = (): unknown => location.hash === hash && location.replace(buildHref("job", key));
    callApi("GET /api/jobs/get", key).then(openJob, () => {});
  }, [isMissing]);
  return (
    <>
      <Heading title={<KeyLabel value={key} />}>
        {trigger && <Badge kind={trigger.state} />}
        {trigger && <TriggerActions trigger={trigger} />}
      </Heading>
      {trigger?.description && <p class="description">{trigger.description}</p>}
      {isMissing ? (
        <p class="description">No trigger has this name. A trigger with a generated name leaves only history.</p>
      ) : (
        <AsyncContent state={pollState}>
          {(explanation) => (
            <div class="columns">
              <ExplanationPanel explanation={explanation} />
              <DefinitionPanel trigger={explanation.trigger} />
            </div>
          )}
        </AsyncContent>
      )}
      <FiresPanel trigger={key} />
      {!isMissing && <Timeline trigger={key} range={range} />}
      <Panel title="History" headerContent={<OutcomeFilter show={show} />}>
        <HistoryList filter={key} show={show} />
      </Panel>
    </>
  );
}

function ExplanationPanel({
  explanation: { trigger, meaning, last, next, notes, upcoming },
}: {
  explanation: ApiResult<"GET /api/triggers/explain">;
}) {
  const paragraphs = notes.map((note) => <p key={note}>{note}</p>);
  const times = upcoming.map((at) => (
    <p key={at}>
      <Time at={at} />
    </p>
  ));
  return (
    <Panel title="Explanation">
      <PropertyList
        properties={{
          Schedule: meaning,
          Last: last,
          Next: next,
          Notes: notes.length > 0 ? paragraphs : undefined,
          Upcoming: upcoming.length > 0 && trigger.state !== "paused" ? times : undefined,
        }}
      />
    </Panel>
  );
}

function DefinitionPanel({ trigger }: { trigger: Trigger }) {
  const { job, schedule, data } = trigger;
  return (
    <Panel title="Definition">
      <PropertyList
        properties={{
          Job: job && (
            <a href={buildHref("job", job)}>
              <KeyLabel value={job} />
            </a>
          ),
          Handler: trigger.handler ?? "none, since its job is not defined",
          Cron: "cron" in schedule ? <code>{schedule.cron}</code> : undefined,
          "Time zone": trigger.timeZone,
          Calendar: trigger.calendar,
          Priority: trigger.priority,
          Start: <Time at={trigger.startTime} />,
          "Times fired": formatNumber(trigger.timesFired),
          "Declared by": trigger.source ?? "a call at run time",
        }}
      />
      <JsonBlock label="data" value={data} />
    </Panel>
  );
}

function FiresPanel({ trigger }: { trigger: FullKey }) {
  const fires = usePolling(() => callApi("GET /api/triggers/fires", { ...trigger, limit: 20 }), [toKeyId(trigger)]).data
    ?.items;
  if (!fires?.length) return null;
  return (
    <Panel title="Running and pending">
      <FireList fires={fires} />
    </Panel>
  );
}
