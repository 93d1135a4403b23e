import { readFileSync } from "node:fs";
import { expect } from "chai";
import { loadFiles } from "./helpers.ts";

const readProjectFile = (path: string) => readFileSync(new URL(`../../${path}`, import.meta.url), "utf8");

/** Loads the page's yml block, which references other files. spec/docs loads the yaml blocks. */
const loadYmlBlock = (page: string, files = {}) =>
  loadFiles({
    "citrine.yaml": /```yml\n(.*?)```/s.exec(readProjectFile(page))[1],
    "holidays.ics": readProjectFile("examples/crontab/holidays.ics"),
    ...files,
  });

describe("the documented configs that reference other files", () => {
  it("config.md reads holidays", async () => {
    const { definitions } = await loadYmlBlock("docs/config.md");
    expect(definitions.calendars["days-off"].exclude).to.include.members(["2030-12-24", "2030-05-01"]);
  });

  it("from-quartz.md maps a Java and a .NET class", async () => {
    const createJobXml = (name: string, type: string) =>
      `<job><name>${name}</name>${type}<durable>true</durable></job>`;
    const { definitions } = await loadYmlBlock("docs/from-quartz.md", {
      "quartz.properties": "org.quartz.plugin.x.class = org.quartz.plugins.xml.XMLSchedulingDataProcessorPlugin",
      "quartz_data.xml": `<job-scheduling-data><schedule>
        ${createJobXml("a", "<job-class>com.example.ReportJob</job-class>")}
        ${createJobXml("b", "<job-type>Example.Jobs.SyncJob, Example</job-type>")}
      </schedule></job-scheduling-data>`,
    });
    expect(definitions.jobs.map(({ handler }) => handler)).to.deep.equal(["command", "http"]);
  });
});
