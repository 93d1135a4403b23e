import { execFileSync, spawnSync } from "node:child_process";
import { cpSync, existsSync, globSync, mkdirSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect } from "chai";
import { publint } from "publint";
import { createTempDirectory } from "../support/temp.ts";

const root = fileURLToPath(new URL("../..", import.meta.url));
const manifest = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
const entries = Object.keys(manifest.exports)
  .filter((entry) => !entry.endsWith(".json"))
  .map((entry) => join(manifest.name, entry));

/** Follows the re-exports of a declaration file. `names` selects some of its exports. */
function listExports(file: string, names?: string[]) {
  const text = readFileSync(file, "utf8");
  const isSelected = (name) => names?.includes(name) ?? true;
  const declared = [...text.matchAll(/(\*\/\n)?^export (?:declare )?(?:interface|type|class|function|const) (\w+)/gm)]
    // Of overloads, the first has the comment.
    .filter(([, , name], index, all) => isSelected(name) && all[index - 1]?.[2] !== name)
    .map(([, comment, name]) => ({ name, hasComment: comment !== undefined }));
  const reExported = [...text.matchAll(/^export (?:type )?(\*|\{.*\}) from "(\..*)\.ts"/gm)].flatMap(([, list, path]) =>
    listExports(join(dirname(file), `${path}.d.ts`), list === "*" ? names : list.match(/\w+/g).filter(isSelected)),
  );
  return [...declared, ...reExported];
}

describe("the packed package, with only the dependencies that it declares", () => {
  const project = createTempDirectory();
  const installed = join(project, "node_modules", manifest.name);
  const runNode = (...args) => spawnSync(process.execPath, args, { cwd: project, encoding: "utf8" });

  before(() => {
    const packed = execFileSync("npm", ["pack", "--json", "--ignore-scripts", "--pack-destination", project], {
      cwd: root,
      stdio: "pipe",
    });
    mkdirSync(installed, { recursive: true });
    // npm 11 prints an array, and npm 12 an object.
    execFileSync("tar", [
      "-xzf",
      join(project, Object.values(JSON.parse(packed))[0].filename),
      "--strip-components=1",
      "-C",
      installed,
    ]);
    for (const name of [...Object.keys(manifest.dependencies), "@types/node", "@nestjs/common", "@nestjs/core"]) {
      mkdirSync(dirname(join(project, "node_modules", name)), { recursive: true });
      symlinkSync(join(root, "node_modules", name), join(project, "node_modules", name));
    }
    cpSync(new URL("consumer", import.meta.url), project, { recursive: true });
  });

  it("contains only what users need, and passes publint", async () => {
    expect(readdirSync(installed)).to.have.members([
      "CHANGELOG.md",
      "LICENSE",
      "README.md",
      "citrine.schema.json",
      "CONTRIBUTING.md",
      "citrine.yaml",
      "dist",
      "docs",
      "examples",
      "package.json",
    ]);
    expect((await publint({ pkgDir: installed, pack: false, level: "warning" })).messages).to.deep.equal([]);
  });

  it("loads every entry from ESM and from CommonJS", () => {
    const createProgram = (load) =>
      `console.log([${entries.map((entry) => `${load}("${entry}")`)}].map((all) => Object.keys(all).length > 0).join())`;
    const loaded = `${entries.map(() => true)}\n`;
    expect(runNode("--input-type=module", "-e", createProgram("await import"))).to.include({
      stdout: loaded,
      stderr: "",
    });
    expect(runNode("--input-type=commonjs", "-e", createProgram("require"))).to.include({ stdout: loaded });
  });

  it("has no install script, nor has any package that it installs", () => {
    expect(manifest.scripts).not.to.have.any.keys("preinstall", "install", "postinstall", "prepare");
    const { packages } = JSON.parse(readFileSync(join(root, "package-lock.json"), "utf8"));
    const installedPackages = Object.entries(packages).filter(([, { dev, devOptional }]) => !dev && !devOptional);
    expect(installedPackages.filter(([, { hasInstallScript }]) => hasInstallScript)).to.deep.equal([]);
  });

  it("contains every file that its README and docs link to", () => {
    const targets = globSync(["README.md", "docs/*.md"], { cwd: installed }).flatMap((page) =>
      [...readFileSync(join(installed, page), "utf8").matchAll(/\]\((?!https?:|#)([^)#]+)/g)].map(([, target]) =>
        join(dirname(page), target),
      ),
    );
    expect(targets).not.to.be.empty;
    expect(targets.filter((target) => !existsSync(join(installed, target)))).to.deep.equal([]);
  });

  it("has a doc comment on every declaration that it exports", () => {
    const declarations = Object.values(manifest.exports).flatMap(({ types }) =>
      types ? listExports(join(installed, types)) : [],
    );
    expect(declarations).to.have.length.above(150);
    expect(declarations.filter(({ hasComment }) => !hasComment)).to.deep.equal([]);
  });

  it("reports the manifest's version", () => {
    expect(runNode(join(installed, manifest.bin.citrine), "--version").stdout).to.equal(`${manifest.version}\n`);
  });

  it("runs the command", () => {
    expect(runNode(join(installed, manifest.bin.citrine), "next", "0 30 7 ? * 4").stdout).to.include("Wednesday");
  });

  it("type-checks handlers and their data under strict TypeScript", () => {
    const options = "--strict --noEmit --module nodenext --target es2022 --types node typed.mts typed-jobs.mts".split(
      " ",
    );
    const checked = spawnSync(join(root, "node_modules/.bin/tsc"), options, { cwd: project, encoding: "utf8" });
    expect(checked).to.include({ stdout: "", status: 0 });
  });

  it("loads no broker, database, web or config library with the main entry", () => {
    const allowedSource =
      /^lib\/(index|scheduler|client|common|ipc|maintenance|model|notifications|run-logs|runtime|secrets|state-agent|store|threads|time|transitions|worker)\b/;
    const hook = `import { writeSync } from "node:fs"; export function load(url, context, next) { writeSync(1, url + "\\n"); return next(url, context) }`;
    const program = `(await import("node:module")).register(process.argv[1]); await import("${manifest.name}")`;
    const { stdout } = runNode(
      "--input-type=module",
      "-e",
      program,
      `data:text/javascript,${encodeURIComponent(hook)}`,
    );
    const files = stdout.split("\n").filter((url) => url.startsWith("file:"));
    expect(files).not.to.be.empty;
    expect(files.filter((url) => !/\/node_modules\/(citrine-scheduler|croner)\//.test(url))).to.deep.equal([]);
    // The bundler marks the code of each source file.
    const sources = files.flatMap((url) => readFileSync(new URL(url), "utf8").match(/(?<=^\/\/ )\S+\.[jt]s$/gm) ?? []);
    expect(sources).to.include("lib/scheduler.ts");
    expect(sources.filter((path) => !allowedSource.test(path))).to.deep.equal([]);
  });
});
