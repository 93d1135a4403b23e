import { expect } from "chai";
import * as z from "zod";
import { silentLogger } from "../../lib/common/logger.ts";
import { defineJob, Scheduler } from "../../lib/index.ts";
import { FileStore } from "../../stores/index.ts";
import { stopCommands } from "../support/command.ts";
import { createProject } from "./project.ts";

describe("the command beside an application", () => {
  it("stores no fire whose data the application's schema rejects", async () => {
    const project = createProject("jobs: {}\n");
    const jobs = [defineJob({ name: "mail", schema: z.object({ to: z.email() }), run() {} })];
    const store = new FileStore(project.resolvePath("state"));
    await using application = await Scheduler.open({ store, jobs, logger: silentLogger });
    const submit = (command, to) => project.runCommand(command, "mail", "--data", JSON.stringify({ to }));
    for (const { code, stderr } of await Promise.all([submit("enqueue", "nobody"), submit("fire", "nobody")])) {
      expect(code).to.equal(2);
      expect(stderr).to.include("data.to");
    }
    expect((await submit("enqueue", "a@example.com")).code).to.equal(0);
    expect(await application.countFires()).to.equal(1);
  });
});

describe("citrine run --shared", () => {
  afterEach(stopCommands);

  it("runs beside an application that owns the directory, and takes over from it", async () => {
    const project = createProject('jobs:\n  greet: { command: "echo hello" }\n');
    const store = new FileStore(project.resolvePath("state"), { shared: true });
    await using application = await Scheduler.open({ store, logger: silentLogger });
    expect((await project.runCommand("status")).code).to.equal(1);

    const service = await project.startService("--shared");
    await application.waitForResult(await application.enqueue("greet"));
    const [status, unshared] = await Promise.all([project.runCommand("status"), project.runCommand("run")]);
    expect([status.code, unshared.code]).to.deep.equal([0, 4]);
    expect(unshared.stderr).to.include("--shared");

    await application.close();
    expect((await project.runCommand("enqueue", "greet", "--wait")).code).to.equal(0);
    expect(await service.stop()).to.equal(0);
  });
});
