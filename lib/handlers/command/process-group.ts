// Each command is a process group leader, so that it can be terminated together with its descendants.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import type { Socket } from "node:net";
import { setTimeout } from "node:timers/promises";
import {
  allowOtherUsers,
  closeDescriptors,
  createStandardPipes,
  type StandardStreams,
  wrapParentEnds,
} from "./pipes.ts";

const EXIT_POLL_INTERVAL_MS = 20;

/** Sends SIGTERM to the group, then SIGKILL if any process remains after `killAfterMs`. */
export async function terminateProcessGroup(groupId: number, killAfterMs: number): Promise<void> {
  const deadline = performance.now() + killAfterMs;
  signalProcessGroup(groupId, "SIGTERM");
  while (signalProcessGroup(groupId, 0)) {
    if (performance.now() >= deadline) return void signalProcessGroup(groupId, "SIGKILL");
    await setTimeout(EXIT_POLL_INTERVAL_MS);
  }
}

function signalProcessGroup(groupId: number, signal: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(-groupId, signal);
  } catch {
    // ESRCH or EPERM: the group has exited, or its remaining processes belong to another user.
    return false;
  }
}

/** Each input line lists the running group ids. EOF means that this process has exited, for whatever reason. */
const WATCHDOG_SCRIPT = `
while read -r line; do groups=$line; done
[ -n "$groups" ] || exit 0
for group in $groups; do kill -s TERM -- "-$group"; done
sleep 1
for group in $groups; do kill -s KILL -- "-$group"; done`;

export interface ProcessGroup {
  readonly leader: ChildProcess;
  readonly streams: StandardStreams;
}

interface SpawnOptions {
  readonly cwd: string | undefined;
  readonly env: NodeJS.ProcessEnv;
  readonly isOtherUser: boolean;
  readonly signal: AbortSignal;
}

const watchedGroupIds = new Set<number>();
let watchdogInput: Socket | undefined;

/**
 * Spawns a process group that the watchdog terminates if this process dies before `unwatchProcessGroup`. An orphaned
 * command would otherwise run concurrently with its recovered attempt, with no timeout.
 */
export async function spawnProcessGroup(
  program: string,
  args: readonly string[],
  { cwd, env, isOtherUser, signal }: SpawnOptions,
): Promise<ProcessGroup> {
  // Spawn the watchdog first, so that the command is never unwatched while it starts.
  watchdogInput ??= spawnWatchdog();
  const pipes = await createStandardPipes();
  try {
    signal.throwIfAborted();
    if (pipes && isOtherUser) allowOtherUsers(pipes);
    const leader = spawn(program, args, { cwd, env, detached: true, stdio: pipes ? [...pipes.childEnds] : "pipe" });
    if (leader.pid !== undefined) {
      watchedGroupIds.add(leader.pid);
      updateWatchdog();
    }
    await once(leader, "spawn");
    return { leader, streams: pipes ? wrapParentEnds(pipes) : (leader.stdio as unknown as StandardStreams) };
  } catch (error) {
    closeDescriptors(pipes?.parentEnds ?? []);
    throw error;
  } finally {
    closeDescriptors(pipes?.childEnds ?? []);
  }
}

export function unwatchProcessGroup(groupId: number): void {
  watchedGroupIds.delete(groupId);
  updateWatchdog();
}

function updateWatchdog(): void {
  watchdogInput ??= spawnWatchdog();
  watchdogInput?.write(`${[...watchedGroupIds].join(" ")}\n`);
}

function spawnWatchdog(): Socket | undefined {
  const child = spawn("/bin/sh", ["-c", WATCHDOG_SCRIPT, "citrine-watchdog"], {
    cwd: "/",
    detached: true,
    stdio: ["pipe", "ignore", "ignore"],
  });
  const input = child.stdin as Socket | undefined;
  const discardWatchdog = (): void => {
    if (watchdogInput === input) watchdogInput = undefined;
  };
  child.on("error", discardWatchdog).on("exit", discardWatchdog).unref();
  return input?.on("error", discardWatchdog).unref();
}
