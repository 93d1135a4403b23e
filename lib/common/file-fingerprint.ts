import { statSync } from "node:fs";

/** Returns a string that changes when `file` is written, replaced, created or deleted. */
export function getFileFingerprint(file: string): string {
  try {
    const stats = statSync(file);
    return stats.isFile() ? `${stats.ino} ${stats.size} ${stats.mtimeMs} ${stats.ctimeMs}` : "special";
  } catch {
    return "missing";
  }
}
