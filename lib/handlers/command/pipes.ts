// Node connects a child's standard streams with sockets, and Linux cannot open a socket through /dev/stdin, /dev/stdout
// or /dev/stderr. Node has no pipe(2) either, so one long-lived shell creates pipes, which this process opens through
// /proc. Named FIFOs would need a writable directory, and opening /dev/stdin on one blocks once its writer has closed.
import { type ChildProcess, spawn } from "node:child_process";
import { closeSync, constants, fchmodSync, fstatSync, openSync } from "node:fs";
import { Socket } from "node:net";

/** Prints its pid whenever descriptors 3 to 5 are new, empty pipes, and replaces them after each line of input. */
const PIPE_FACTORY_SCRIPT = `
read -r pid rest </proc/self/stat || exit
while :; do
  if [ -n "$BASH_VERSION" ]; then
    set +o posix
    eval 'exec 3< <(echo) 4< <(echo) 5< <(echo)'
  else
    exec 3<<END 4<<END 5<<END

END

END

END
  fi
  read -r line <&3; read -r line <&4; read -r line <&5
  echo "$pid"
  read -r line || exit
done`;
const FACTORY_DESCRIPTORS = [3, 4, 5];

/** The descriptors of both ends of a command's stdin, stdout and stderr. */
export interface StandardPipes {
  readonly childEnds: readonly number[];
  readonly parentEnds: readonly number[];
}

export type StandardStreams = readonly [stdin: Socket, stdout: Socket, stderr: Socket];

class PipeFactory {
  readonly #shell: ChildProcess;
  /** Resolves with the shell's pid when its next pipes are ready, or with undefined if it has exited. */
  #ready = Promise.withResolvers<string | undefined>();
  hasExited = false;

  constructor() {
    // An empty environment keeps an inherited BASH_VERSION from selecting syntax that this shell lacks.
    this.#shell = spawn("/bin/sh", ["-c", PIPE_FACTORY_SCRIPT, "citrine-pipes"], {
      cwd: "/",
      env: {},
      detached: true,
      stdio: ["pipe", "pipe", "ignore"],
    });
    const handleExit = (): void => {
      this.hasExited = true;
      this.#ready.resolve(undefined);
    };
    this.#shell.on("error", handleExit).on("exit", handleExit).unref();
    (this.#shell.stdin as Socket | undefined)?.on("error", handleExit).unref();
    this.#shell.stdout?.on("error", handleExit).on("end", handleExit);
    this.#shell.stdout?.on("data", (line: Buffer) => this.#ready.resolve(line.toString().trim()));
  }

  /** Calls must not overlap. */
  async takePipes(): Promise<StandardPipes | undefined> {
    const output = this.#shell.stdout as Socket | undefined;
    output?.ref();
    const pid = await this.#ready.promise;
    output?.unref();
    if (this.hasExited) return undefined;
    this.#ready = Promise.withResolvers();
    try {
      return openPipes(FACTORY_DESCRIPTORS.map((descriptor) => `/proc/${pid}/fd/${descriptor}`));
    } finally {
      this.#shell.stdin?.write("\n");
    }
  }
}

function openPipes(paths: readonly string[]): StandardPipes | undefined {
  const descriptors: number[] = [];
  const openEnd = (path: string, flags: number): number => {
    // libuv clears O_NONBLOCK on the standard streams of a child.
    descriptors.push(openSync(path, flags | constants.O_NONBLOCK));
    return descriptors.at(-1) as number;
  };
  try {
    const readEnds = paths.map((path) => openEnd(path, constants.O_RDONLY));
    if (!readEnds.every((descriptor) => fstatSync(descriptor).isFIFO())) throw new Error("The shell created no pipe.");
    const writeEnds = paths.map((path) => openEnd(path, constants.O_WRONLY));
    return {
      childEnds: [...readEnds.slice(0, 1), ...writeEnds.slice(1)],
      parentEnds: [...writeEnds.slice(0, 1), ...readEnds.slice(1)],
    };
  } catch (error) {
    closeDescriptors(descriptors);
    const { code } = error as NodeJS.ErrnoException;
    if (code === "EMFILE" || code === "ENFILE") throw error;
    return undefined;
  }
}

let factory: PipeFactory | undefined;
let lastRequest: Promise<unknown> = Promise.resolve();

async function takePipes(): Promise<StandardPipes | undefined> {
  if (!factory || factory.hasExited) factory = new PipeFactory();
  return factory.takePipes();
}

/** Resolves with undefined if /proc is unavailable, and on other systems, where /dev/stdout works for a socket. */
export async function createStandardPipes(): Promise<StandardPipes | undefined> {
  if (process.platform !== "linux") return undefined;
  // The second call replaces a shell whose exit the first one has only just noticed.
  const request = lastRequest.then(async () => (await takePipes()) ?? takePipes());
  lastRequest = request.catch(() => {});
  return request;
}

/** Lets another user open the pipes as /dev/stdout and so on. Only a process that has one can reach it. */
export function allowOtherUsers({ childEnds }: StandardPipes): void {
  for (const descriptor of childEnds) fchmodSync(descriptor, 0o666);
}

export function closeDescriptors(descriptors: readonly number[]): void {
  for (const descriptor of descriptors) closeSync(descriptor);
}

export function wrapParentEnds({ parentEnds }: StandardPipes): StandardStreams {
  const wrapEnd = (index: number): Socket =>
    new Socket({ fd: parentEnds[index], writable: index === 0, readable: index > 0 });
  return [wrapEnd(0), wrapEnd(1), wrapEnd(2)];
}
