import { execFile } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect } from "chai";
import { build } from "esbuild";
import { getSharedPostgres, postgres } from "../support/postgres.ts";
import { describeWithProgram } from "../support/servers.ts";
import { createTempDirectory } from "../support/temp.ts";

const ESM_BANNER =
  'import { createRequire as createBundleRequire } from "node:module"; const require = createBundleRequire(import.meta.url);';

for (const [format, extension, banner] of [
  ["cjs", "cjs", ""],
  ["esm", "mjs", ESM_BANNER],
]) {
  describe(`an application bundled as ${format}, away from node_modules`, () => {
    const outfile = join(createTempDirectory(), `app.${extension}`);
    before(() => {
      const entryPoints = [fileURLToPath(new URL("bundled-app.mjs", import.meta.url))];
      return build({
        entryPoints,
        outfile,
        format,
        bundle: true,
        platform: "node",
        banner: { js: banner },
        logLevel: "error",
      });
    });

    async function assertRuns(...args) {
      const cwd = createTempDirectory();
      writeFileSync(
        join(cwd, "job.mjs"),
        `import { isMainThread } from "node:worker_threads"; export default () => (isMainThread ? 1 : 2);`,
      );
      const { stdout, stderr } = await promisify(execFile)(process.execPath, [outfile, ...args], {
        cwd,
        timeout: 50_000,
      });
      const { meaning, ...outcomes } = JSON.parse(stdout);
      expect(meaning).to.include("January");
      expect(outcomes).to.deep.equal({
        command: "succeeded",
        http: "succeeded",
        module: "succeeded",
        thread: "succeeded",
        agent: 2,
        page: 200,
      });
      expect(stderr.trim().split("\n")).to.have.length(1, stderr);
    }

    it("runs on a state directory", () => assertRuns("file"));
    it("runs on a shared state directory", () => assertRuns("shared"));
    describeWithProgram(postgres, "with PostgreSQL", () => {
      it("runs", async () => assertRuns("postgres", await (await getSharedPostgres()).createDatabase()));
    });
  });
}
