import { once } from "node:events";
import { chmod, lchown, lstat, mkdtempDisposable, rename, rm, stat, symlink } from "node:fs/promises";
import { connect, type Server, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { CitrineError, getErrorMessage } from "../common/errors.ts";

/** macOS allows 103 bytes and Linux 107. */
const MAX_SOCKET_PATH_BYTES = 103;

/** Calls `use` with an alias of the socket at `path` that is short enough to bind or connect to, until `use` settles. */
export async function withShortPath<R>(path: string, use: (shortPath: string) => Promise<R>): Promise<R> {
  if (Buffer.byteLength(path) <= MAX_SOCKET_PATH_BYTES) return use(path);
  await using directory = await mkdtempDisposable(join(tmpdir(), "citrine-"));
  const link = join(directory.path, "d");
  await symlink(resolve(dirname(path)), link);
  return await use(join(link, basename(path)));
}

export function connectToPath(path: string): Promise<Socket> {
  return withShortPath(path, async (shortPath) => {
    const socket = connect(shortPath);
    await once(socket, "connect");
    // The caller adds its own listener only after the alias has been removed.
    return socket.on("error", () => {});
  });
}

/**
 * Makes `server` listen at `path` with mode 0600, and replaces any file there. Returns a function that removes the
 * socket, unless another process has replaced it in turn.
 */
export async function listenPrivately(server: Server, path: string): Promise<() => Promise<void>> {
  try {
    // It is bound inside a private directory, so that nobody can connect before its mode is set.
    await using directory = await mkdtempDisposable(join(dirname(path), ".socket-"));
    const tempPath = join(directory.path, "s");
    // Without `exclusive`, a worker of node:cluster would let the primary process listen for it.
    await withShortPath(tempPath, (path) => once(server.listen({ path, exclusive: true }), "listening"));
    await chmod(tempPath, 0o600);
    const { uid, gid } = await stat(dirname(path));
    if (process.geteuid?.() === 0 && uid !== 0) await lchown(tempPath, uid, gid).catch(() => {});
    const { ino } = await lstat(tempPath);
    await rename(tempPath, path);
    return async () => {
      if ((await lstat(path).catch(() => undefined))?.ino === ino) await rm(path, { force: true });
    };
  } catch (cause) {
    server.close();
    throw new CitrineError("CANNOT_LISTEN", `Cannot create the socket ${path}: ${getErrorMessage(cause)}.`, { cause });
  }
}
