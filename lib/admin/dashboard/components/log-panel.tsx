import { useRef } from "preact/hooks";
import { callApi } from "../api.ts";
import { formatNumber } from "../format.ts";
import { usePolling } from "../polling.ts";
import { OutputBlock } from "./runs.tsx";
import { AsyncContent, EmptyState, Panel, SearchInput } from "./widgets.tsx";

/** The search and the download use the whole log. */
const MAX_RENDERED_LINES = 5000;

interface LogState {
  text: string;
  attempt: number;
  after?: string;
}

/** Returns `log` extended by all output that has been stored since. */
async function readNewOutput(id: string, log: LogState): Promise<LogState> {
  let { text, attempt, after } = log;
  for (;;) {
    const page = await callApi("GET /api/logs/read", { id, after });
    for (const chunk of page.chunks) {
      if (chunk.attempt !== attempt) text += `\n[attempt ${chunk.attempt}]\n`;
      if (chunk.omittedBytes > 0) text += `\n[${formatNumber(chunk.omittedBytes)} bytes were not retained]\n`;
      attempt = chunk.attempt;
      text += chunk.text;
    }
    after = page.next;
    if (page.isComplete || page.chunks.length === 0) return { text, attempt, after };
  }
}

function downloadText(fileName: string, text: string): void {
  const href = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  URL.revokeObjectURL(href);
}

export function LogPanel({ id, search }: { id: string; search: string | undefined }) {
  const log = useRef<LogState>({ text: "", attempt: 1 });
  const pollState = usePolling(async () => {
    log.current = await readNewOutput(id, log.current);
    return log.current.text;
  });
  const controls = (
    <>
      <SearchInput label="Search the log" value={search} />
      <button type="button" onClick={() => downloadText("fire.log", log.current.text)}>
        Download
      </button>
    </>
  );
  return (
    <Panel title="Log" headerContent={controls}>
      <AsyncContent state={pollState}>
        {(text) => {
          if (text === "") return <EmptyState>No output is retained.</EmptyState>;
          const substring = search?.toLowerCase() ?? "";
          const allLines = text.trimEnd().split("\n");
          const lines = allLines.filter((line) => line.toLowerCase().includes(substring)).slice(-MAX_RENDERED_LINES);
          return (
            <OutputBlock
              label={`${formatNumber(lines.length)} of ${formatNumber(allLines.length)} lines`}
              text={lines.join("\n")}
            />
          );
        }}
      </AsyncContent>
    </Panel>
  );
}
