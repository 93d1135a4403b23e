// The servers of a running scheduler: the control socket and the dashboard.
import { randomUUID } from "node:crypto";
import { dirname, join } from "node:path";
import type { AdminDependencies } from "../../lib/admin/dependencies.ts";
import { type ServerHandle, serveDashboard, serveSocket } from "../../lib/admin/server/serve.ts";
import { dashboardToken } from "../../lib/admin/server/token.ts";
import { type Config, DEFAULT_STORE } from "../../lib/config/config.ts";
import type { ResolvedStore } from "../../lib/config/connections.ts";
import { getSocketPath } from "../connection/store.ts";
import { printText } from "../output/output.ts";

const READ_ONLY_ERROR_CODES = new Set(["EROFS", "EACCES", "EPERM"]);

export interface DashboardOptions {
  dashboard?: string;
  dashboardReadOnly?: boolean;
}

/** Adds the agent manager and the broker to the API on the store's control socket. A database has no such socket. */
export async function openSocket(
  location: ResolvedStore,
  dependencies: AdminDependencies,
): Promise<ServerHandle | undefined> {
  if (location.kind !== "file" || !dependencies.scheduler.store.controlSocket) return undefined;
  return serveSocket(getSocketPath(location.directory), dependencies);
}

export async function openDashboard(
  { dashboard, dashboardReadOnly: readOnly }: DashboardOptions,
  { location, config }: { location: ResolvedStore; config: Config },
  dependencies: AdminDependencies,
): Promise<ServerHandle | undefined> {
  if (dashboard === undefined) return undefined;
  const tokenFile = join(
    location.kind === "file" ? location.directory : join(dirname(config.file), DEFAULT_STORE),
    "dashboard.token",
  );
  const { logger } = dependencies.scheduler;
  const savedToken = await dashboardToken(tokenFile).catch((error) => {
    if (!READ_ONLY_ERROR_CODES.has(error.code)) throw error;
    return undefined;
  });
  // Without a writable directory the server still starts, since a health check needs no token.
  const token = savedToken ?? randomUUID();
  const server = await serveDashboard(dashboard, { ...dependencies, token, readOnly });
  const source = token === process.env.CITRINE_TOKEN?.trim() ? "CITRINE_TOKEN" : tokenFile;
  if (savedToken) logger.info({ url: server.url }, `The dashboard is listening. Its token is in ${source}`);
  else
    logger.warn(
      { url: server.url },
      `The dashboard is listening, but ${tokenFile} is not writable. To sign in, set CITRINE_TOKEN`,
    );
  if (process.stdout.isTTY) await printText(`Sign in at ${server.signInUrl}`);
  return server;
}
