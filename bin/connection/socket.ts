// Connects to a running scheduler through its control socket.
import { createSocketClient, executeOverSocket } from "../../lib/admin/client.ts";
import { createRemoteApi } from "../../lib/client/api.ts";
import { CitrineError } from "../../lib/common/errors.ts";
import { VERSION } from "../../lib/common/version.ts";
import { withTimeout } from "../../lib/time/clock/timeout.ts";
import { withProgress } from "../output/output.ts";
import { paginate } from "./pagination.ts";
import type { Connection } from "./types.ts";

/** A process suspended by SIGSTOP accepts connections but never responds. */
const CONNECT_TIMEOUT_MS = 15_000;

/** Rejects with NOT_RUNNING if the socket at `path` is stale. */
export async function connectToSocket(path: string): Promise<Connection> {
  // Commands pass instants as Dates, so the zone is unused, and looking up the host's would slow start-up.
  const scheduler = createRemoteApi((request) => executeOverSocket(path, request), "UTC");
  const probe = scheduler.nodes().catch((cause) => {
    if (cause.code !== "NOT_FOUND") throw cause;
    const message = `The scheduler at ${path} runs a release other than ${VERSION}. Restart it, or use its own citrine command.`;
    throw new CitrineError("SOCKET_FAILED", message, { cause });
  });
  await withProgress("Waiting for the scheduler", () =>
    withTimeout(probe, CONNECT_TIMEOUT_MS, () => {
      const message = `The scheduler at ${path} did not respond within ${CONNECT_TIMEOUT_MS / 1000} s.`;
      throw new CitrineError("SOCKET_FAILED", message);
    }),
  );
  const callApi = createSocketClient(path);
  const getHealth = async () => (await callApi("GET /api/status")).health;
  return {
    scheduler,
    isLive: true,
    async isRunning() {
      // The owner may be a producer, beside workers in other processes.
      const [health, nodes] = await Promise.all([getHealth(), scheduler.nodes()]);
      return health.state === "started" || (health.store.details?.role === "owner" && nodes.length > 0);
    },
    getHealth,
    waitForOutcome: (id, timeout) => callApi("GET /api/fires/result", { id, timeout }),
    async listLaunches() {
      const pages = paginate(async (page) => (await callApi("GET /api/dispatch", page)).launches);
      return (await Array.fromAsync(pages)).flat();
    },
  };
}
