import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { readLines } from "../../../support/processes.ts";
import { createTempDirectory } from "../../../support/temp.ts";
import { waitUntil } from "../../../support/wait-until.ts";

export const SHORT_TIMEOUTS = { lease: "2s", storeOptions: { lockTimeout: "2s" } };

/** Runs processes of the built package (member.mjs) on one new shared directory. */
export function createMembers(sharedOptions = {}) {
  const directory = join(createTempDirectory(), "state");
  const file = join(createTempDirectory(), "events");
  const children = new Set<ChildProcess>();
  const readEvents = () => readLines(file).map((line) => JSON.parse(line));
  const getEvents = (type: string) => readEvents().filter(({ event }) => event === type);

  /** `opened` resolves once its scheduler is open. */
  function spawn(name: string, options = {}) {
    const settings = JSON.stringify({ name, directory, file, ...sharedOptions, ...options });
    const child = fork(new URL("member.mjs", import.meta.url), [settings], { execArgv: [] });
    children.add(child);
    const calls = new Map();
    let lastId = 0;
    const receive = (id) => calls.getOrInsert(id, Promise.withResolvers()).promise;
    child.on("message", ({ id, result, error }) =>
      error ? calls.get(id).reject(new Error(error)) : calls.get(id).resolve(result),
    );
    const exited = once(child, "exit").then(([code, signal]) => {
      children.delete(child);
      for (const { reject } of calls.values()) reject(new Error(`${name} exited with ${code ?? signal}`));
      return code ?? signal;
    });
    return {
      name,
      child,
      exited,
      opened: receive(0),
      call(method: string, ...args: unknown[]) {
        child.send({ id: ++lastId, method, args }, () => {});
        return receive(lastId);
      },
    };
  }

  async function open(name: string, options = {}) {
    const member = spawn(name, options);
    await member.opened;
    return member;
  }

  return {
    directory,
    readEvents,
    getEvents,
    spawn,
    open,
    async start(name: string, options = {}) {
      const member = await open(name, options);
      await member.call("start");
      return member;
    },
    waitForEvents: (type: string, count = 1) =>
      waitUntil(`${count} × ${type}`, () => getEvents(type).length >= count && getEvents(type)),
    async [Symbol.asyncDispose]() {
      await Promise.all([...children].map((child) => child.kill("SIGKILL") && once(child, "exit")));
    },
  };
}

export const waitUntilDrained = (member, timeoutMs?: number) =>
  waitUntil(
    "every fire to end",
    async () => {
      const { active, running, pending } = await member.call("stats");
      return active + running + pending === 0;
    },
    timeoutMs,
  );
