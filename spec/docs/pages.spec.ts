import { execFile } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { expect } from "chai";
import { loadConfig } from "../../lib/config/load.ts";
import { Scheduler } from "../../lib/index.ts";
import { createConsumerProject, PROJECT_ROOT } from "../support/consumer-project.ts";
import { createTempDirectory } from "../support/temp.ts";
import { findCodeBlocks, PAGES, readPage, toPattern } from "./support.ts";

/** The constructor is private, and the others are for extensions. */
const NON_PUBLIC_METHODS = new Set(["constructor", "execute", "runTransition", "runQuery", "addOutboxSender"]);

/** As GitHub derives them from the headings. */
const listAnchors = (page) =>
  [...readPage(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

async function runExample(code) {
  const directory = createConsumerProject(["zod"]);
  const neverCloses = code.includes("scheduler.start()") && !code.includes("scheduler.close(");
  writeFileSync(join(directory, "example.mjs"), neverCloses ? `${code}\nawait scheduler.close();` : code);
  return (await promisify(execFile)(process.execPath, ["example.mjs"], { cwd: directory, timeout: 40_000 })).stdout;
}

describe("the docs", () => {
  for (const page of PAGES) {
    for (const { code, line } of findCodeBlocks(page, "js")) {
      it(`${page}:${line} runs, and prints exactly its "Prints:" comments`, async () => {
        const expected = [...code.matchAll(/\/\/ Prints: (.*)/g)].map(([, text]) => `${text}\n`).join("");
        expect(await runExample(code)).to.match(toPattern(expected));
      });
    }

    for (const { code, line } of findCodeBlocks(page, "yaml")) {
      it(`${page}:${line} is a valid config`, async () => {
        const file = join(createTempDirectory(), "citrine.yaml");
        writeFileSync(file, code);
        await loadConfig(file);
      });
    }
  }

  it("link only to files and headings that exist", () => {
    const broken = PAGES.flatMap((page) =>
      [...readPage(page).matchAll(/\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?/g)]
        .filter(([, path, anchor]) => {
          const target = path ? join(dirname(page), path) : page;
          return !existsSync(join(PROJECT_ROOT, target)) || (anchor && !listAnchors(target).includes(anchor));
        })
        .map(([link]) => `${page}: ${link}`),
    );
    expect(broken).to.deep.equal([]);
  });

  it("name every value that the package exports", async () => {
    const { name, exports } = JSON.parse(readFileSync(join(PROJECT_ROOT, "package.json"), "utf8"));
    const entries = Object.keys(exports).filter((entry) => !entry.endsWith(".json"));
    const modules = await Promise.all(entries.map((entry) => import(join(name, entry))));
    const words = new Set(PAGES.flatMap((page) => readPage(page).match(/\w+/g)));
    expect(modules.flatMap(Object.keys).filter((exported) => !words.has(exported))).to.deep.equal([]);
  });

  it("name only source files that exist in the architecture", () => {
    const paths = [...readPage("docs/architecture.md").matchAll(/`((?:lib|stores|spec)\/[\w/.-]+)`/g)].map(
      ([, path]) => path,
    );
    expect(paths).to.have.length.above(20);
    expect(paths.filter((path) => !existsSync(join(PROJECT_ROOT, path)))).to.deep.equal([]);
  });

  it("are all listed in the README", () => {
    expect(PAGES.slice(1).filter((page) => !readPage("README.md").includes(`(${page})`))).to.deep.equal([]);
  });

  it("name every public method of Scheduler", () => {
    const methods = Object.getOwnPropertyNames(Scheduler.prototype).filter((name) => !NON_PUBLIC_METHODS.has(name));
    expect(methods).to.include.members(["start", "schedule", "listTriggers"]);
    const page = readPage("docs/library.md");
    expect(methods.filter((name) => !new RegExp(`[\`.]${name}[\`(]`).test(page))).to.deep.equal([]);
  });
});
