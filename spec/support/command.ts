import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { waitUntil } from "./wait-until.ts";

export const CITRINE = fileURLToPath(new URL("../../dist/bin/citrine.js", import.meta.url));

interface SpawnOptions {
  cwd: string;
  env?: Record<string, string | undefined>;
}

const runningChildren = new Set<ChildProcess>();

/** Spawns the built command. Suites that use it add `afterEach(stopCommands)`. */
export function startCitrine(args: string[], { cwd, env }: SpawnOptions) {
  const child = spawn(process.execPath, [CITRINE, ...args], {
    cwd,
    env: { ...process.env, TZ: "UTC", ...env },
    stdio: ["ignore", "pipe", "pipe"],
  });
  runningChildren.add(child);
  const command = {
    child,
    stdout: "",
    stderr: "",
    /** Resolves with the exit code, or with the signal that ended it. */
    exited: once(child, "close").then(([code, signal]): number | string => {
      runningChildren.delete(child);
      return code ?? signal;
    }),
    /** The complete lines of standard output so far, parsed as JSON: the log of `run`, or what `--json` prints. */
    get lines() {
      return command.stdout
        .split("\n")
        .slice(0, -1)
        .map((line) => JSON.parse(line));
    },
    /** Waits for the `count`th log line whose message matches. */
    logged(message: RegExp, count = 1) {
      return waitUntil(`${message} in the log`, () => {
        const match = command.lines.filter((line) => message.test(line.msg))[count - 1];
        if (match || runningChildren.has(child)) return match;
        throw new Error(`The process exited without logging ${message}:\n${command.stdout}${command.stderr}`);
      });
    },
    stop(signal: NodeJS.Signals = "SIGTERM") {
      child.kill(signal);
      return command.exited;
    },
  };
  child.stdout.setEncoding("utf8").on("data", (text) => {
    command.stdout += text;
  });
  child.stderr.setEncoding("utf8").on("data", (text) => {
    command.stderr += text;
  });
  return command;
}

/** Runs a command until it exits. */
export async function citrine(args: string[], options: SpawnOptions) {
  const command = startCitrine(args, options);
  return Object.assign(command, { code: await command.exited });
}

/** Starts `citrine run`, and resolves once it fires triggers and accepts commands. */
export async function runCitrine(args: string[], options: SpawnOptions) {
  const command = startCitrine(["run", ...args], options);
  await command.logged(/^Started/);
  return command;
}

/** Kills the processes that are still running. */
export async function stopCommands() {
  await Promise.all([...runningChildren].map((child) => child.kill("SIGKILL") && once(child, "exit")));
}
