// Connects a command to the store: through its owner's control socket if there is one, or else directly.
import { existsSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { waitForOutcome } from "../../lib/admin/fire-outcome.ts";
import { CitrineError } from "../../lib/common/errors.ts";
import type { ResolvedStore } from "../../lib/config/connections.ts";
import type { Scheduler } from "../../lib/scheduler.ts";
import type { StoreOptions } from "../options.ts";
import { printWarning } from "../output/output.ts";
import { listLiveNodes } from "./activity.ts";
import { getSocketPath, isEmbedded, locateStore, requireStore, withScheduler } from "./store.ts";
import type { Connection } from "./types.ts";

export type AccessMode = "read" | "write";

/** Long enough for a scheduler that is starting to open its socket, or for another command to finish. */
const LOCK_TIMEOUT_MS = 10_000;
const LOCK_RETRY_DELAY_MS = 100;
const RECONNECT_DELAY_MS = 500;
/** Error codes that mean the scheduler or the database has stopped. */
const DISCONNECT_CODES = new Set(["NOT_RUNNING", "SOCKET_FAILED", "CLOSED", "STORE_UNAVAILABLE"]);

export async function withConnection<R>(
  options: StoreOptions,
  access: AccessMode,
  use: (connection: Connection) => Promise<R>,
): Promise<R> {
  const location = requireStore(await locateStore(options));
  const deadline = performance.now() + LOCK_TIMEOUT_MS;
  for (;;) {
    const remote = await connectToOwner(location, access);
    if (remote) return use(remote);
    try {
      return await withScheduler(location, { readOnly: access === "read" }, (scheduler) =>
        use(createDirectConnection(scheduler, location)),
      );
    } catch (error) {
      if ((error as CitrineError).code !== "STORE_LOCKED" || performance.now() > deadline) throw error;
      await setTimeout(LOCK_RETRY_DELAY_MS);
    }
  }
}

/** Calls `use` with a new read connection until it returns a value, and so outlasts restarts of the scheduler. */
export async function withReconnect<R>(
  options: StoreOptions,
  use: (connection: Connection) => Promise<R | undefined>,
): Promise<R> {
  for (;;) {
    const startTime = performance.now();
    let wasLive = true;
    try {
      const result = await withConnection(options, "read", (connection) => {
        wasLive = connection.isLive;
        return use(connection);
      });
      if (result !== undefined) return result;
    } catch (error) {
      if (!DISCONNECT_CODES.has((error as CitrineError).code)) throw error;
    }
    // Limit the reloading of a large state directory to a fifth of one core.
    await setTimeout(RECONNECT_DELAY_MS + (wasLive ? 0 : 4 * (performance.now() - startTime)));
  }
}

export async function connectToOwner(location: ResolvedStore, access: AccessMode): Promise<Connection | undefined> {
  if (location.kind !== "file" || !existsSync(getSocketPath(location.directory))) return undefined;
  const { connectToSocket } = await import("./socket.ts");
  try {
    return await connectToSocket(getSocketPath(location.directory));
  } catch (error) {
    if (!(error instanceof CitrineError)) throw error;
    if (error.code === "NOT_RUNNING") return undefined;
    if (access === "write") throw error;
    printWarning(`${error.message} Reading its state directory instead.`);
    return undefined;
  }
}

function createDirectConnection(scheduler: Scheduler, location: ResolvedStore): Connection {
  const isLive = location.kind !== "file";
  return {
    scheduler,
    isLive,
    isEmbedded: isEmbedded(location),
    isRunning: async () => isLive && (await listLiveNodes(scheduler)).length > 0,
    waitForOutcome: (id, timeoutMs) => waitForOutcome(scheduler, id, { timeout: isLive ? timeoutMs : 0 }),
    async listLaunches() {
      const { AgentManager } = await import("../../lib/dispatch/manager/manager.ts");
      return (await new AgentManager({ scheduler }).status()).launches;
    },
  };
}
