import { once } from "node:events";
import { existsSync } from "node:fs";
import { homedir, userInfo } from "node:os";
import { setImmediate } from "node:timers/promises";
import { CitrineError, getErrorMessage } from "../../common/errors.ts";
import type { Fire, ProcessLimit } from "../../model/fire.ts";
import { getRunLog } from "../../run-logs/writer.ts";
import { Secrets } from "../../secrets/secrets.ts";
import { withTimeout } from "../../time/clock/timeout.ts";
import { parseDuration } from "../../time/zone/duration.ts";
import { type CommandOptions, commandOptions, parseOptions } from "../options.ts";
import { captureTail, omitNullish } from "../output-tail.ts";
import { createDataFile, MAX_DATA_VARIABLE_BYTES } from "./data-file.ts";
import { copyOutputToLog } from "./output-log.ts";
import { type ProcessGroup, spawnProcessGroup, terminateProcessGroup, unwatchProcessGroup } from "./process-group.ts";

/** Spawn errors that indicate temporary resource exhaustion, not a defect of the job. */
const RESOURCE_ERROR_CODES = new Set(["EAGAIN", "EMFILE", "ENFILE", "ENOMEM"]);
/** The only variables that a command run as another user inherits: the others may contain secrets. */
const ALLOWED_VARIABLE_PATTERN = /^(PATH|TZ|LANG|LC_\w+)$/;
/** How long to wait for output after the exit. A background process can keep the pipes open indefinitely. */
const OUTPUT_TIMEOUT_MS = 250;
const DEFAULT_KILL_AFTER_MS = 10_000;
/** Another node may already be retrying a fire that this node has lost, so its command gets no longer than this. */
const MAX_LOST_KILL_AFTER_MS = 1000;

/** Applies regardless of the scheduler's `concurrency`, which may be set high for lighter jobs. */
const MAX_RUNNING_COMMANDS = 250;
/** How long a resource error lowers that limit. Node leaks file descriptors on each spawn that fails with EMFILE. */
const REDUCED_LIMIT_DURATION_MS = 60_000;

let runningCount = 0;
let reducedLimit = { maxCount: 0, expiresAt: 0 };

const commandLimit: ProcessLimit = {
  name: "commands",
  get max() {
    return performance.now() < reducedLimit.expiresAt ? reducedLimit.maxCount : MAX_RUNNING_COMMANDS;
  },
};

/**
 * Runs the shell command or program in `fire.options`, and resolves with the last line of its stdout. A non-zero exit
 * code fails the attempt.
 */
export async function commandHandler(fire: Fire): Promise<string | undefined> {
  runningCount += 1;
  try {
    return await runCommand(fire);
  } finally {
    runningCount -= 1;
  }
}

commandHandler.getProcessLimit = (): ProcessLimit => commandLimit;

commandHandler.getAbortDelayMs = (options: unknown): number => {
  try {
    return parseKillAfter(parseOptions(commandOptions, options));
  } catch {
    // Invalid options fail the run before a process starts.
    return 0;
  }
};

const parseKillAfter = ({ killAfter = DEFAULT_KILL_AFTER_MS }: CommandOptions): number =>
  parseDuration(killAfter, ["options", "killAfter"]);

async function runCommand(fire: Fire): Promise<string | undefined> {
  const options = parseOptions(commandOptions, fire.options);
  const killAfterMs = parseKillAfter(options);
  const log = getRunLog(fire);
  const secrets = log?.secrets ?? new Secrets();
  secrets.recordLiterals(options);
  const stdin = secrets.resolve(options.stdin ?? "", "stdin");
  const env = buildEnvironment(options, fire, secrets);
  const { argv, cwd } = applyUser(buildArgv(options, env, secrets), options, env);
  const [program = "", ...args] = argv;
  fire.signal.throwIfAborted();
  const data = JSON.stringify(fire.data ?? {});
  await using dataFile = Buffer.byteLength(data) > MAX_DATA_VARIABLE_BYTES ? await createDataFile(data) : undefined;
  env.CITRINE_DATA = dataFile ? undefined : data;
  env.CITRINE_DATA_FILE = dataFile?.path;

  let group: ProcessGroup;
  try {
    group = await spawnProcessGroup(program, args, {
      cwd,
      env,
      isOtherUser: isOtherUser(options.user),
      signal: fire.signal,
    });
  } catch (error) {
    fire.signal.throwIfAborted();
    const { code = "" } = error as NodeJS.ErrnoException;
    if (!RESOURCE_ERROR_CODES.has(code))
      throw new CitrineError("COMMAND_FAILED", secrets.redact(formatSpawnError(error, program, cwd)));
    reducedLimit = {
      maxCount: Math.max(1, Math.floor(runningCount * 0.75)),
      expiresAt: performance.now() + REDUCED_LIMIT_DURATION_MS,
    };
    // The command has not started, so this consumes no attempt.
    fire.postpone("1s", `system resources to start a process (${code})`);
    return undefined;
  }

  const [input, stdout, stderr] = group.streams;
  const getStdout = captureTail(stdout, secrets);
  const getStderr = captureTail(stderr, secrets);
  if (log) copyOutputToLog(group, log);
  // Ignore EPIPE: the command may exit without reading stdin.
  input.on("error", () => {}).end(stdin);
  await waitForExit(group, fire.signal, killAfterMs);

  const { exitCode, signalCode: signal } = group.leader;
  fire.note(omitNullish({ exitCode, signal, stdout: getStdout(), stderr: getStderr() }));
  fire.signal.throwIfAborted();
  if (exitCode === 0) return getLastLine(getStdout());
  const exitDescription = signal ? `was terminated by ${signal}` : `exited with code ${exitCode}`;
  const lastErrorLine = getLastLine(getStderr());
  throw new CitrineError(
    "COMMAND_FAILED",
    `The command ${exitDescription}${lastErrorLine ? `: ${lastErrorLine}` : "."}`,
  );
}

const getLastLine = (text: string | undefined) => text?.trim().split("\n").at(-1)?.slice(0, 200).toWellFormed();

const isOtherUser = (user: string | undefined): user is string => user !== undefined && user !== userInfo().username;

function buildArgv({ command, shell = "/bin/sh" }: CommandOptions, env: NodeJS.ProcessEnv, secrets: Secrets): string[] {
  if (typeof command !== "string")
    return command.map((argument, index) => secrets.resolve(argument, `command[${index}]`));
  return [shell, "-c", secrets.resolveShellCommand(command, env)];
}

/** Returns the argv and cwd that run the command as `user`. A leading `~` in `cwd` is that user's home directory. */
function applyUser(argv: string[], { user, cwd }: CommandOptions, env: NodeJS.ProcessEnv) {
  const homeRelativePath = cwd?.match(/^~(\/.*|)$/)?.[1];
  if (!isOtherUser(user))
    return { argv, cwd: homeRelativePath === undefined ? cwd : (env.HOME ?? homedir()) + homeRelativePath };
  // runuser sets HOME and the supplementary groups, which the uid option of spawn does not.
  const runuser = ["/sbin/runuser", "-u", user, "--"];
  if (homeRelativePath === undefined) return { argv: [...runuser, ...argv], cwd };
  return {
    argv: [...runuser, "/bin/sh", "-c", 'cd "$HOME$1" && shift && exec "$@"', "sh", homeRelativePath, ...argv],
    cwd: "/",
  };
}

function buildEnvironment({ env = {}, user }: CommandOptions, fire: Fire, secrets: Secrets): NodeJS.ProcessEnv {
  const restricted = isOtherUser(user);
  const inherited = Object.entries(process.env).filter(([name]) =>
    restricted ? ALLOWED_VARIABLE_PATTERN.test(name) : name !== "CITRINE_TOKEN",
  );
  const declared = Object.entries(env).map(([name, value]) => [name, secrets.resolve(value, `env.${name}`)]);
  return {
    ...Object.fromEntries([...inherited, ...declared]),
    CITRINE_FIRE_ID: fire.id,
    CITRINE_JOB: fire.job.name,
    CITRINE_JOB_GROUP: fire.job.group,
    CITRINE_TRIGGER: fire.trigger.name,
    CITRINE_TRIGGER_GROUP: fire.trigger.group,
    CITRINE_SCHEDULED_AT: fire.scheduledAt.toISOString(),
    CITRINE_PREVIOUS_FIRE_TIME: fire.previousFireTime?.toISOString() ?? "",
    CITRINE_ATTEMPT: String(fire.attempt),
    CITRINE_CAUSE: fire.cause,
  };
}

function formatSpawnError(error: unknown, program: string, cwd: string | undefined): string {
  if (cwd !== undefined && !existsSync(cwd)) return `The directory ${cwd} does not exist. Create it, or change cwd.`;
  switch ((error as NodeJS.ErrnoException).code) {
    case "ENOENT":
      return `The program ${program} was not found. Use its absolute path, or add its directory to PATH.`;
    case "EACCES":
      return `${program} is not executable (EACCES). Check its permissions (chmod +x) and those of its parent directories.`;
    case "E2BIG":
      return "The command's arguments or environment exceed the system limit (E2BIG). Pass a file path instead.";
    default:
      return `${program} could not be started: ${getErrorMessage(error)}`;
  }
}

/** Resolves when the command has exited and, after an abort, when its whole process group has. */
async function waitForExit({ leader, streams }: ProcessGroup, signal: AbortSignal, killAfterMs: number): Promise<void> {
  const groupId = leader.pid as number;
  const [input, ...outputs] = streams;
  const closed = Promise.allSettled(outputs.map((output) => once(output, "close")));
  let termination: Promise<void> | undefined;
  const abort = (): void => {
    const isLost = signal.reason?.code === "RUN_LOST";
    termination = terminateProcessGroup(groupId, isLost ? Math.min(killAfterMs, MAX_LOST_KILL_AFTER_MS) : killAfterMs);
  };
  if (signal.aborted) abort();
  signal.addEventListener("abort", abort);
  await once(leader, "exit");
  await termination;
  // After a blocked event loop, the timer fires before the output that has arrived is read.
  await withTimeout(closed, OUTPUT_TIMEOUT_MS, () => setImmediate());
  signal.removeEventListener("abort", abort);
  await termination;
  unwatchProcessGroup(groupId);
  input.destroy();
  for (const output of outputs) output.unref();
}
