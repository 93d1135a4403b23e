import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect } from "chai";
import { createTempDirectory } from "../support/temp.ts";
import { waitUntil } from "../support/wait-until.ts";
import { runNode } from "./helpers.ts";

const getExamplePath = (name: string) => fileURLToPath(new URL(`../../examples/state-agents/${name}`, import.meta.url));

describe("the state agent examples", () => {
  it("count every job", async () => {
    expect(await runNode(getExamplePath("counter.mjs"))).to.equal("5050");
  });

  it("lose no line of the log on shutdown", async () => {
    const file = join(createTempDirectory(), "jobs.log");
    const readLines = async () => (await readFile(file, "utf8").catch(() => "")).split("\n").slice(0, -1);
    const running = promisify(execFile)(process.execPath, [getExamplePath("log-file.mjs"), file], { timeout: 50_000 });
    await waitUntil("some lines", async () => (await readLines()).length > 120);
    running.child.kill("SIGTERM");
    const { stdout } = await running;

    const written = (await readLines()).map((line) => line.split(" "));
    const getFireIds = (event: string) => written.filter((words) => words.at(-1) === event).map((words) => words[1]);
    expect(stdout.trim()).to.equal(`${written.length} lines sent, ${written.length} written`);
    expect(written.map(([number]) => Number(number))).to.deep.equal(written.map((_, index) => index + 1));
    expect(getFireIds("finished").sort()).to.deep.equal(getFireIds("started").sort());
  });
});
