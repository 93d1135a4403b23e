import { join } from "node:path";
import { expect } from "chai";
import { waitForPid } from "../support/processes.ts";
import { createTempDirectory } from "../support/temp.ts";
import { useScheduler } from "./scheduler-context.ts";

describe("a command's killAfter", () => {
  const context = useScheduler();

  async function startCommand(trap: string, killAfter?: string) {
    const cwd = createTempDirectory();
    const options = { command: `trap '${trap}' TERM; echo $$ > pid; while :; do sleep 0.05; done`, cwd, killAfter };
    const id = await context.enqueueJob({ name: "job", handler: "command", options });
    await waitForPid(join(cwd, "pid"));
    return id;
  }

  async function interruptCommand(id: string) {
    await context.scheduler.interrupt({ fire: id });
    await context.waitForFire(id, (fire) => fire.state !== "running");
    return (await context.scheduler.history({ fire: id }))[0];
  }

  it("by default lets a command clean up for longer than other handlers get", async () => {
    const entry = await interruptCommand(await startCommand("sleep 3.5; echo cleaned; exit 7"));
    expect(entry).to.include({ outcome: "interrupted", message: undefined });
    expect(entry.detail).to.include({ exitCode: 7, stdout: "cleaned\n" });
  });

  it("sends SIGKILL when it has elapsed", async () => {
    const entry = await interruptCommand(await startCommand("sleep 3; exit 7", "100ms"));
    expect(entry.detail).to.include({ signal: "SIGKILL" });
  });

  it("must be a duration", async () => {
    const id = await context.enqueueJob({
      name: "job",
      handler: "command",
      options: { command: "true", killAfter: "soon" },
    });
    const { error } = await context.waitForFire(id, (fire) => fire.state === "failed");
    expect(error.message).to.contain("killAfter").and.contain("soon");
  });
});
