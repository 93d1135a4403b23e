import { expect } from "chai";
import { applyClassTemplates } from "../../bin/service/class-handlers.ts";
import { LAUNCH_HANDLER } from "../../lib/dispatch/launch.ts";
import { TO_ANY } from "../../lib/dispatch/protocol.ts";
import { captureConfigError, expectDiagnostic, expectDiagnostics, getWarnings, loadFiles } from "../config/helpers.ts";
import { APPLICATION, type DispatchTestContext, useTestContext } from "./test-context.ts";

const formatData = (key: string, value: string) =>
  `<job-data-map><entry><key>${key}</key><value>${value}</value></entry></job-data-map>`;

const JOBS_XML = `<job-scheduling-data><schedule>
<job><name>j</name><group>g</group><job-class>com.example.Report</job-class>${formatData("account", "42")}</job>
<trigger><cron><name>t</name><job-name>j</job-name><job-group>g</job-group>${formatData("days", "7")}
<cron-expression>0 1 0 * * ?</cron-expression></cron></trigger>
</schedule></job-scheduling-data>`;

const createFiles = (mapping: string, files = "[jobs.xml]") => ({
  "citrine.yaml": `timeZone: UTC
pools: { night: [cm1] }
launches:
  Report: { application: ${APPLICATION}, pool: night, triggers: [], agents: [{ agentId: RunOnce }] }
  Always: { application: other, pool: night, asap: true, agents: [{ agentId: RunOnce }] }
quartz:
  files: ${files}
  classes:
    com.example.Report: ${mapping}`,
  "jobs.xml": JOBS_XML,
});

describe("A Quartz job class that is mapped to a launch", () => {
  let context: DispatchTestContext;
  useTestContext((created) => {
    context = created;
  });

  it("sends its job's and its trigger's data, and its job gets the result", async () => {
    const config = await loadFiles(createFiles("{ launch: Report }"));
    await context.startHost("cm1", { agents: { RunOnce: ({ data }) => context.events.push(data) } });
    const { scheduler } = await context.startManager(config.dispatch.launches);
    await scheduler.apply(config.definitions);
    await context.advance(60_000);
    expect(context.events).to.eql([{ account: "42", days: "7" }]);
    expect((await scheduler.history()).map(({ job, outcome }) => [job, outcome])).to.eql([
      [{ group: "g", name: "j" }, "succeeded"],
    ]);
  });

  it("sends the data of a job that was imported from a database, merged over the mapping's", async () => {
    const config = await loadFiles(createFiles("{ launch: Report, data: { a: 1, b: 1 } }", "[]"));
    const messages = await context.collectMessages(TO_ANY);
    const { scheduler, manager } = await context.startManager(config.dispatch.launches);
    await scheduler.addJob({ name: "imported", handler: "com.example.Report", data: { b: 2 } });
    await applyClassTemplates(scheduler, config, { [LAUNCH_HANDLER]: manager.launchHandler });
    await scheduler.fireJob("imported");
    await context.advance(0);
    expect(messages.map(({ body }) => [body.agentGroupName, body.data])).to.eql([["Report", { a: 1, b: 2 }]]);
  });

  for (const [mapping, location, value] of [
    ["{ launch: Reprot }", "citrine.yaml:9:27", "Report"],
    ["{ launch: Always }", "citrine.yaml:9:27", "Always"],
    ["{ launch: Report, overlap: replace }", "citrine.yaml:9:43", "replace"],
  ]) {
    it(`is rejected with ${mapping}`, async () => {
      expectDiagnostic(await captureConfigError(createFiles(mapping)), location, [value]);
    });
  }

  it("is suggested if a mapping to a message would drop the job's data", async () => {
    const config = await loadFiles(createFiles("{ message: { queue: q, text: t } }"));
    expectDiagnostics(getWarnings(config), [["jobs.xml:2", "com.example.Report"]]);
  });
});
