import { useState } from "preact/hooks";
import { callApi } from "../api.ts";
import { HistoryList, OutcomeFilter } from "../components/runs.tsx";
import { Heading, Panel, SearchInput } from "../components/widgets.tsx";
import { formatKey } from "../format.ts";
import { usePolling } from "../polling.ts";
import { updateViewParams, type ViewParams } from "../router.ts";

/** Converts the value of a `datetime-local` input, which is in the browser's zone. */
const toIsoTime = (localTime: string | undefined): string | undefined =>
  (localTime && new Date(localTime).toJSON()) || undefined;

export function HistoryView({ show, job, jobGroup, search, since, until }: ViewParams) {
  return (
    <>
      <Heading title="History" />
      <div class="filters">
        <SearchInput label="Search history" value={search} />
        <JobPicker job={job} jobGroup={jobGroup} />
        <TimeInput label="From" param="since" value={since} />
        <TimeInput label="To" param="until" value={until} />
      </div>
      <Panel title="Newest first" headerContent={<OutcomeFilter show={show} />}>
        <HistoryList filter={{ job, jobGroup, search, since: toIsoTime(since), until: toIsoTime(until) }} show={show} />
      </Panel>
    </>
  );
}

function TimeInput({ label, param, value }: { label: string; param: string; value: string | undefined }) {
  return (
    <label>
      {label}{" "}
      <input
        type="datetime-local"
        defaultValue={value}
        onChange={(event) => updateViewParams({ [param]: event.currentTarget.value || undefined })}
      />
    </label>
  );
}

/** Suggests the jobs that match the text, since there may be too many for a list. */
function JobPicker({ job, jobGroup = "DEFAULT" }: ViewParams) {
  const [text, setText] = useState(job === undefined ? "" : formatKey({ name: job, group: jobGroup }));
  const { data } = usePolling(async () => {
    const { items } = await callApi("GET /api/jobs", { search: text || undefined, limit: 50 });
    return items;
  }, [text]);
  const selectJob = (value: string): void => {
    const separatorIndex = value.indexOf(" / ");
    const typedKey =
      separatorIndex < 0
        ? { name: value, group: undefined }
        : { group: value.slice(0, separatorIndex), name: value.slice(separatorIndex + 3) };
    const { name, group } = data?.find((each) => formatKey(each) === value) ?? typedKey;
    updateViewParams({ job: name || undefined, jobGroup: group });
  };
  return (
    <label>
      Job{" "}
      <input
        list="jobs"
        value={text}
        placeholder="All jobs"
        onInput={(event) => setText(event.currentTarget.value)}
        onChange={(event) => selectJob(event.currentTarget.value.trim())}
      />
      <datalist id="jobs">
        {data?.map(formatKey).map((name) => (
          <option key={name} value={name} />
        ))}
      </datalist>
    </label>
  );
}
