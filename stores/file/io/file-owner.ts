import fs from "node:fs";
import { dirname } from "node:path";

/** A command run with sudo must not leave files that the owner of the state directory cannot read. */
export function inheritParentOwner(path: string): void {
  if (process.geteuid?.() !== 0) return;
  const { uid, gid } = fs.statSync(dirname(path));
  try {
    if (uid !== 0) fs.lchownSync(path, uid, gid);
  } catch {
    // Some file systems do not support ownership.
  }
}
