import type { RunLogWriter } from "../../run-logs/writer.ts";
import type { ProcessGroup } from "./process-group.ts";

/** Copies a command's output to `log`. While the log is behind, the pipes fill up and block the command. */
export function copyOutputToLog({ leader, streams }: ProcessGroup, log: RunLogWriter): void {
  const [, stdout, stderr] = streams;
  for (const [name, output] of [
    ["stdout", stdout],
    ["stderr", stderr],
  ] as const) {
    let hasExited = false;
    output.setEncoding("utf8").on("data", (text: string) => {
      const drained = log.write(name, text);
      if (!drained || hasExited) return;
      output.pause();
      void drained.then(() => output.resume());
    });
    // The run waits only briefly for the output that remains in the pipe.
    leader.once("exit", () => {
      hasExited = true;
      output.resume();
    });
  }
}
