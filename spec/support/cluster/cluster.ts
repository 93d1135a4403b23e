import { type ChildProcess, fork } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { join } from "node:path";
import { silentLogger } from "../../../lib/common/logger.ts";
import { Scheduler } from "../../../lib/index.ts";
import { FileStore } from "../../../stores/index.ts";
import { PostgresStore } from "../../../stores/postgres/index.ts";
import { readLines } from "../processes.ts";
import { createTempDirectory } from "../temp.ts";
import { waitUntil } from "../wait-until.ts";

export type Cluster = Awaited<ReturnType<typeof openCluster>>;

/**
 * Runs nodes as processes of the built package, on a new schema at `url` or, without one, on a new shared directory.
 * `scheduler` is in this process, and never fires.
 */
export async function openCluster(url: string | undefined, sharedOptions = {}) {
  const schema = `c${randomUUID().slice(0, 8)}`;
  const file = join(createTempDirectory(), "events");
  const directory = url ? undefined : createTempDirectory();
  const children = new Set<ChildProcess>();
  const getEvents = (event: string) =>
    readLines(file)
      .map((line) => JSON.parse(line))
      .filter((entry) => entry.event === event);

  /** Resolves once its scheduler is open. */
  async function spawnNode(name: string, options = {}) {
    const settings = JSON.stringify({ name, url, schema, directory, file, ...sharedOptions, ...options });
    const child = fork(new URL("node.mjs", import.meta.url), [settings], { execArgv: [] });
    children.add(child);
    const exitController = new AbortController();
    child.once("exit", (code, signal) => {
      children.delete(child);
      exitController.abort(new Error(`Node ${name} exited with ${code ?? signal}`));
    });
    const receiveResult = async () => (await once(child, "message", { signal: exitController.signal }))[0].result;
    await receiveResult();
    return {
      name,
      child,
      /** One call at a time. */
      call(method: string, ...args: unknown[]) {
        child.send({ method, args });
        return receiveResult();
      },
    };
  }

  // It makes every other scheduler a client.
  if (directory) await spawnNode("owner");
  const store = url ? new PostgresStore(url, { schema }) : new FileStore(directory as string, { shared: true });
  const scheduler = await Scheduler.open({ store, logger: silentLogger });

  return {
    schema,
    scheduler,
    getEvents,
    spawnNode,
    async startNode(name: string, options = {}) {
      const node = await spawnNode(name, options);
      await node.call("start");
      return node;
    },
    /** Waits for at least `count` events of one type. */
    waitForEvents: (event: string, count = 1) =>
      waitUntil(`${count} × ${event}`, () => getEvents(event).length >= count && getEvents(event)) as Promise<
        ReturnType<typeof getEvents>
      >,
    /** Waits until every trigger has finished and every fire has ended. */
    waitUntilDrained: (timeoutMs?: number) =>
      waitUntil(
        "the cluster to finish its work",
        async () => {
          const { active, running, pending } = await scheduler.stats();
          return active + running + pending === 0;
        },
        timeoutMs,
      ),
    async close() {
      await Promise.all([...children].map((child) => child.kill("SIGKILL") && once(child, "exit")));
      await scheduler.close();
    },
  };
}
