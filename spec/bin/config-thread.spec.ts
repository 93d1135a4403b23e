import { expect } from "chai";
import { readConfig } from "../../bin/config.ts";
import { readConfigOnThread } from "../../bin/service/config-thread.ts";
import { createProject, DISTANT_TRIGGERS, getFixturePath } from "./project.ts";

describe("reading a config on a thread", () => {
  it("returns the same config as the main thread, for any format and size", async () => {
    const jobs = Array.from({ length: 4001 }, (_, n) => `  job${n}: { command: echo ${n}, ${DISTANT_TRIGGERS} }\n`);
    const large = createProject(`jobs:\n${jobs.join("")}`).resolvePath("citrine.yaml");
    const others = ["quartz-files/everyday.xml", "../../examples/crontab/citrine.yaml", "../../citrine.yaml"];
    for (const config of [large, ...others.map(getFixturePath)]) {
      expect(await readConfigOnThread({ config }), config).to.deep.equal(await readConfig({ config }));
    }
  });
});
