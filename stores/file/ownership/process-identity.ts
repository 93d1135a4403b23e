import fs from "node:fs";
import { hostname } from "node:os";
import { hasErrorCode } from "../io/errors.ts";

/** The content of the token file in `lock/`. Releases that run side by side must agree on these names. */
export interface ProcessIdentity {
  readonly pid: number;
  readonly host: string;
  /** When the process acquired the lock. */
  readonly since: string;
  /** The host, boot id and pid namespace. Process ids are comparable only within one scope. */
  readonly scope: string;
  /** The process's start time, which detects a reused pid. */
  readonly started?: string | undefined;
  /** The process's `lockTimeout`, which sets the interval of its heartbeat. */
  readonly timeoutMs?: number;
  /** The process accepts others as its clients. */
  readonly shared?: boolean | undefined;
}

export function ignoreErrors<R>(action: () => R): R | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}

/** Returns undefined without Linux's /proc, or if the process does not exist. */
function readProcessStatus(pid: number): { isZombie: boolean; startTime: string | undefined } | undefined {
  const stat = ignoreErrors(() => fs.readFileSync(`/proc/${pid}/stat`, "latin1"));
  const fields = stat?.slice(stat.lastIndexOf(")") + 2).split(" ");
  return fields && { isZombie: fields[0] === "Z", startTime: fields[19] };
}

export function getOwnIdentity(): ProcessIdentity {
  const bootId = ignoreErrors(() => fs.readFileSync("/proc/sys/kernel/random/boot_id", "latin1").trim());
  const scope = [hostname(), bootId, ignoreErrors(() => fs.readlinkSync("/proc/self/ns/pid"))].join(" ");
  const { pid } = process;
  return { pid, host: hostname(), since: new Date().toISOString(), scope, started: readProcessStatus(pid)?.startTime };
}

/** Returns undefined if only the heartbeat can show whether `owner` is alive. */
export function isProcessAlive(owner: ProcessIdentity | undefined, self: ProcessIdentity): boolean | undefined {
  if (owner?.scope !== self.scope) return undefined;
  const status = readProcessStatus(owner.pid);
  if (status) return !status.isZombie && status.startTime === owner.started;
  try {
    process.kill(owner.pid, 0);
  } catch (error) {
    if (hasErrorCode(error, "ESRCH")) return false;
  }
  return undefined;
}

/** Containers on one machine have different host names, but the same boot id. */
export function isSameMachine(a: ProcessIdentity, b: ProcessIdentity): boolean {
  const [first, second] = [a, b].map(({ scope, host }) => scope?.split(" ")[1] || host);
  return first === second;
}
