import { appendFileSync, existsSync, readdirSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { createProject, DISTANT_TRIGGERS } from "../../bin/project.ts";
import { stopCommands } from "../../support/command.ts";
import { addTriggers, openStore } from "./support.ts";

const CONFIG = `jobs:\n  yearly: { command: echo ran, ${DISTANT_TRIGGERS} }\n`;
const COMMANDS = [["list"], ["plan"], ["why", "a"], ["history"], ["fires"], ["export"], ["verify"], ["repair"]];

function listModificationTimes(directory: string) {
  const names = [".", ...readdirSync(directory, { recursive: true })];
  return names.map((name) => [name, statSync(join(directory, name)).ctimeMs]);
}

describe("Commands that only read", () => {
  afterEach(stopCommands);

  it("create no state directory", async () => {
    const project = createProject(CONFIG);
    for (const args of COMMANDS) await project.runCommand(...args);
    expect(existsSync(project.resolvePath("state"))).to.equal(false);
  });

  it("modify nothing in a state directory that needs recovery", async () => {
    const project = createProject(CONFIG);
    const directory = project.resolvePath("state");
    const store = await openStore(directory);
    await addTriggers(store, "a");
    await store.close();
    writeFileSync(join(directory, "state.xml"), "edited");
    writeFileSync(join(directory, "state.xml-left.tmp"), "");
    appendFileSync(join(directory, "journal", readdirSync(join(directory, "journal")).at(-1)), "torn tail");
    const timesBefore = listModificationTimes(directory);
    const exitCodes = [];
    for (const args of COMMANDS) exitCodes.push((await project.runCommand(...args)).code);
    expect(exitCodes.slice(0, -2)).to.deep.equal([0, 0, 0, 0, 0, 0]);
    expect(listModificationTimes(directory)).to.deep.equal(timesBefore);
  });
});
