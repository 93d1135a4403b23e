// Builds what Citrine loads as text into modules, so that it survives the bundling of an application.
import { copyFile, mkdir, writeFile } from "node:fs/promises";
import { basename } from "node:path";
import { type BuildOptions, build } from "esbuild";

const OUTPUT_DIRECTORY = "dist/embedded";

async function embed(name: string, options: BuildOptions): Promise<void> {
  const { outputFiles } = await build({
    ...options,
    bundle: true,
    minify: true,
    format: "esm",
    outdir: name,
    write: false,
    logLevel: "warning",
  });
  const files = Object.fromEntries(outputFiles.map(({ path, text }) => [basename(path), text]));
  await writeFile(`${OUTPUT_DIRECTORY}/${name}.js`, `export default ${JSON.stringify(files)};\n`);
}

await mkdir(OUTPUT_DIRECTORY, { recursive: true });
await embed("page", {
  entryPoints: ["main.tsx", "main.css", "index.html", "icon.svg"].map((file) => `lib/admin/dashboard/${file}`),
  target: ["es2022", "safari16"],
  loader: { ".html": "copy", ".svg": "copy" },
});
await embed("lease-thread", {
  entryPoints: ["stores/postgres/lease/lease-thread.ts"],
  platform: "node",
  external: ["pg-native"],
  // pg requires only built-in modules once it is bundled.
  banner: { js: "const require = process.getBuiltinModule;" },
});
await embed("task-thread", { entryPoints: ["lib/threads/task-thread.ts"], platform: "node" });
for (const name of ["preact", "pg"])
  await copyFile(`node_modules/${name}/LICENSE`, `${OUTPUT_DIRECTORY}/${name}-license`);
