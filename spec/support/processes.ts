import { existsSync, readFileSync } from "node:fs";
import { waitUntil } from "./wait-until.ts";

/** A zombie counts as exited: a container may have no init process to reap it. */
export function isRunning(pid: number) {
  try {
    process.kill(pid, 0);
    return process.platform !== "linux" || !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return false;
  }
}

/** Returns the complete lines of a file that a job appends to. */
export const readLines = (file: string) =>
  existsSync(file) ? readFileSync(file, "utf8").split("\n").slice(0, -1) : [];

/** Waits for a command to write a process id into a file. */
export const waitForPid = async (file: string) =>
  Number(await waitUntil(`a process id in ${file}`, () => readLines(file)[0]));
