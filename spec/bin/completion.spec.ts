import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect } from "chai";
import { Scheduler } from "../../lib/index.ts";
import { FileStore } from "../../stores/index.ts";
import { PROJECT_ROOT } from "../support/consumer-project.ts";
import { createTempDirectory } from "../support/temp.ts";

describe("citrine completion", () => {
  const cwd = createTempDirectory();
  before(async () => {
    await using scheduler = await Scheduler.open({ store: new FileStore(join(cwd, "other")) });
    const names = ["backup", "big $(report)", "db:vacuum"];
    await scheduler.addJob([
      ...names.map((name) => ({ name, handler: "h" })),
      { group: "billing", name: "bill", handler: "h" },
    ]);
    await scheduler.schedule(["backup-nightly", "old"].map((name) => ({ name, job: "backup", every: "1d" })));
    await scheduler.unschedule("old");
  });

  /** Returns what bash would offer at the end of `line`. */
  function completeInBash(line: string) {
    const script = `citrine() { "$NODE" "$CLI" "$@"; }; source <(citrine completion bash)
      COMP_LINE=$1 COMP_POINT=\${#1}; _citrine citrine; printf '%s\\n' "\${COMPREPLY[@]}"`;
    const env = { PATH: process.env.PATH, NODE: process.execPath, CLI: join(PROJECT_ROOT, "dist/bin/citrine.js") };
    return execFileSync("bash", ["--norc", "-c", script, "bash", `citrine ${line}`], { cwd, env, encoding: "utf8" })
      .split("\n")
      .filter(Boolean);
  }

  const escaped = String.raw`big\ \$\(report\)`;
  for (const [line, expected] of [
    ["comp", ["completion"]],
    ["completion ", ["bash", "zsh", "fish"]],
    ["why --gr", ["--group"]],
    ["why --state other b", ["backup-nightly", "backup", escaped]],
    [String.raw`enqueue --state other big\ `, [escaped]],
    ["enqueue --state other db:v", ["vacuum"]],
    ["retry --state other --group billing --job ", ["bill"]],
    ["pause --state other --group b", ["billing"]],
    ["restore --state other ", ["old"]],
    ["why --state missing ", []],
  ]) {
    it(`completes "${line}"`, () => expect(completeInBash(line)).to.deep.equal(expected));
  }
});
