// Locates and opens the store that a command operates on.
import { accessSync, constants, existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { CitrineError } from "../../lib/common/errors.ts";
import { type Logger, silentLogger } from "../../lib/common/logger.ts";
import { DEFAULT_STORE, type StoreSetting } from "../../lib/config/config.ts";
import { type ResolvedStore, resolveStore } from "../../lib/config/connections.ts";
import type { Scheduler } from "../../lib/scheduler.ts";
import { setSecretVariables } from "../../lib/secrets/environment.ts";
import type { JobStore } from "../../lib/store/store.ts";
import type { FileStoreOptions } from "../../stores/file/file-store.ts";
import { DEFAULT_CONFIG_FILE, type StoreOptions } from "../options.ts";
import { printWarning, withProgress } from "../output/output.ts";

export const getSocketPath = (directory: string): string => join(directory, "control.sock");

/** `--state` overrides the configured store. */
export function selectStore(state: string | undefined, configured: StoreSetting): ResolvedStore {
  return resolveStore(state === undefined ? configured : { location: state, baseDirectory: "." });
}

/** Reads only the store setting of the config. The store need not exist yet. */
export async function locateStore({ state, config }: StoreOptions): Promise<ResolvedStore> {
  const file = config ?? (existsSync(DEFAULT_CONFIG_FILE) ? DEFAULT_CONFIG_FILE : undefined);
  const location =
    state === undefined && file !== undefined
      ? resolveStore(await readStoreSetting(file))
      : selectStore(state, { location: DEFAULT_STORE, baseDirectory: "." });
  if (location.kind !== "memory") return location;
  throw new CitrineError(
    "INVALID_ARGUMENT",
    "An in-memory store cannot be reached from another process. Use a state directory.",
  );
}

async function readStoreSetting(file: string): Promise<StoreSetting> {
  const { loadStoreSetting } = await import("../../lib/config/store-setting.ts");
  const { store, variables } = await loadStoreSetting(file).catch((cause) => {
    if (!(cause instanceof CitrineError)) throw cause;
    throw new CitrineError(cause.code, `${cause.message}\nTo bypass the config, pass the store with --state.`);
  });
  setSecretVariables(variables);
  return store;
}

export function isUninitialized(location: ResolvedStore): boolean {
  return (
    location.kind === "file" &&
    !["state.xml", "journal", "archive"].some((name) => existsSync(join(location.directory, name)))
  );
}

/** An application that embeds a scheduler locks the directory, but may not serve the control socket. */
export const isEmbedded = (location: ResolvedStore): boolean =>
  location.kind === "file" &&
  existsSync(join(location.directory, "lock")) &&
  !existsSync(getSocketPath(location.directory));

/** Throws NOT_FOUND for an uninitialized directory, so that a mistyped path is not read as an empty schedule. */
export function requireStore(location: ResolvedStore): ResolvedStore {
  if (location.kind !== "file" || !isUninitialized(location)) return location;
  // Throws EACCES if the store only appears to be missing because the directory is unreadable.
  if (statSync(location.directory, { throwIfNoEntry: false })?.isDirectory())
    accessSync(location.directory, constants.R_OK | constants.X_OK);
  throw new CitrineError(
    "NOT_FOUND",
    `No store found in ${location.directory}. Pass its directory with --state, or create it with citrine run.`,
  );
}

/** Omits a database URL, which may contain a password. */
export const formatStoreName = (location: ResolvedStore): string =>
  location.kind === "file" ? location.directory : location.kind === "postgres" ? "PostgreSQL" : "memory";

export async function createStore(location: ResolvedStore, options: FileStoreOptions): Promise<JobStore> {
  switch (location.kind) {
    case "file":
      return new (await import("../../stores/file/file-store.ts")).FileStore(location.directory, options);
    case "postgres":
      return new (await import("../../stores/postgres/index.ts")).PostgresStore(location.url, {
        schema: location.schema,
        readOnly: options.readOnly,
      });
    case "memory":
      return new (await import("../../stores/memory/ram-store.ts")).RamStore();
  }
}

/** Unlike `isUninitialized`, this also asks a database. */
export async function isCreated(location: ResolvedStore): Promise<boolean> {
  if (location.kind !== "postgres") return !isUninitialized(location);
  try {
    return await withScheduler(location, { readOnly: true }, async () => true);
  } catch (error) {
    if ((error as CitrineError).code === "NOT_FOUND") return false;
    throw error;
  }
}

const logWarning: Logger["warn"] = (_, message) => printWarning(message);
export const stderrLogger: Logger = { ...silentLogger, warn: logWarning, error: logWarning };

/** Opens a scheduler that is never started, and so runs nothing. */
export async function withScheduler<R>(
  location: ResolvedStore,
  { readOnly, ...settings }: { readOnly: boolean; timeZone?: string },
  use: (scheduler: Scheduler) => Promise<R>,
): Promise<R> {
  const [{ Scheduler }, store] = await Promise.all([
    import("../../lib/scheduler.ts"),
    // Another command would connect to this one's socket, and fail when this one exits.
    createStore(location, { readOnly, socket: false }),
  ]);
  const scheduler = await withProgress(`Opening ${formatStoreName(location)}`, () =>
    Scheduler.open({ ...settings, store, logger: stderrLogger }),
  );
  try {
    return await use(scheduler);
  } finally {
    await withProgress("Saving", () => scheduler.close());
  }
}
