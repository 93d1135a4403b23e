import { mkdtempDisposableSync, mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

let rootPath: string | undefined;

/** Returns a new, empty directory that is deleted when the process exits. */
export function createTempDirectory() {
  if (!rootPath) {
    const root = mkdtempDisposableSync(join(tmpdir(), "citrine-spec-"));
    process.once("exit", () => root.remove());
    rootPath = root.path;
  }
  return mkdtempSync(join(rootPath, "t"));
}
