// Bundles every entry point into shared chunks, so that each module exists once. Loading hundreds of small files
// would dominate start-up. It uses Rolldown because esbuild cannot group modules into chunks.
import { chmod, copyFile, readFile } from "node:fs/promises";
import { isAbsolute, relative, resolve } from "node:path";
import { build, type Plugin } from "rolldown";

const { exports } = JSON.parse(await readFile("package.json", "utf8"));
const exportedModules = Object.values<{ default?: string }>(exports).flatMap(
  (target) => target.default?.replace(/^\.\/dist\/|\.js$/g, "") ?? [],
);

/** Its 100 files include every locale, and no instance of it is shared with users. */
const isInlinedPackage = (id: string): boolean => id === "zod";

/** Keeps each `.cjs` file as it is, since a user's bundler finds only literal `require` calls. */
const copyCommonJs: Plugin = {
  name: "copy-commonjs",
  async resolveId(id, importer = "") {
    if (!id.endsWith(".cjs")) return null;
    const path = relative(".", resolve(importer, "..", id));
    this.emitFile({ type: "asset", fileName: path, source: await readFile(path) });
    // Every output file that imports one is a shared chunk.
    return { id: `../${path}`, external: true };
  },
};

await build({
  input: {
    ...Object.fromEntries([...exportedModules, "bin/citrine"].map((name) => [name, `${name}.ts`])),
    // See bin/service/thread-modules.ts.
    "chunks/config-thread": "bin/service/config-thread.ts",
    "chunks/module-loader": "bin/service/module-loader.ts",
  },
  platform: "node",
  external: (id, importer) => importer !== undefined && !id.startsWith(".") && !isAbsolute(id) && !isInlinedPackage(id),
  makeAbsoluteExternalsRelative: false,
  plugins: [copyCommonJs],
  checks: { ineffectiveDynamicImport: false, pluginTimings: false },
  output: {
    dir: "dist",
    chunkFileNames: "chunks/[name].js",
    // Names stay readable in stack traces. Editors show the comments of the declaration files.
    minifyInternalExports: false,
    comments: { jsdoc: false },
    codeSplitting: {
      // A group also contains what its modules import, unless an earlier group does.
      groups: [
        { name: "errors", test: /\/lib\/(common\/(errors|version)|secrets\/detect)\.ts$/ },
        { name: "engine", test: (id) => id === resolve("lib/scheduler.ts") },
        { name: "file-store", test: /\/stores\/file\/(file-store|ownership\/directory-owner)\.ts$/ },
        { name: "zod", test: /\/node_modules\/zod\// },
      ],
    },
  },
});
await copyFile("node_modules/zod/LICENSE", "dist/chunks/zod-license");
await chmod("dist/bin/citrine.js", 0o755);
