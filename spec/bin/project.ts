import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect } from "chai";
import { citrine, runCitrine, startCitrine } from "../support/command.ts";
import { readLines } from "../support/processes.ts";
import { createTempDirectory } from "../support/temp.ts";

export const getFixturePath = (path: string) => fileURLToPath(new URL(`../fixtures/${path}`, import.meta.url));

/** Never due during a spec. */
export const DISTANT_TRIGGERS = 'triggers: [{ cron: "0 0 2 1 1 ? 2090-2099" }]';

/** Creates a directory with `config` as its citrine.yaml, and returns helpers that run the command in it. */
export function createProject(config?: string, env = {}) {
  const cwd = createTempDirectory();
  const options = { cwd, env };
  const resolvePath = (name: string) => join(cwd, name);
  const writeFile = (name: string, content: string | Buffer) => writeFileSync(resolvePath(name), content);
  if (config !== undefined) writeFile("citrine.yaml", config);

  /** Runs a command, and asserts that it exits with 0. */
  async function runOk(...args: string[]) {
    const command = await citrine(args, options);
    expect(command.code, `citrine ${args.join(" ")}\n${command.stderr}`).to.equal(0);
    return command;
  }

  return {
    cwd,
    resolvePath,
    writeFile,
    runOk,
    readLines: (name: string) => readLines(resolvePath(name)),
    runCommand: (...args: string[]) => citrine(args, options),
    startCommand: (...args: string[]) => startCitrine(args, options),
    startService: (...args: string[]) => runCitrine(args, options),
    /** Returns the state of each trigger, by name. */
    async getTriggerStates(...args: string[]) {
      const { lines } = await runOk("list", "--json", ...args);
      return Object.fromEntries(lines.map(({ name, state }) => [name, state]));
    },
  };
}
