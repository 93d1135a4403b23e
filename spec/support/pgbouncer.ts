import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, existsSync, mkdtempDisposableSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { getServerUser, postgres, runSql } from "./postgres.ts";
import { findFreePort } from "./servers.ts";
import { waitUntil } from "./wait-until.ts";

const PROGRAM = "/usr/sbin/pgbouncer";

/** For `describeWithProgram`. */
export const pgBouncer = { name: "PgBouncer with PostgreSQL", installed: postgres.installed && existsSync(PROGRAM) };

/** Starts PgBouncer in transaction mode on loopback, in front of every database of the server at `serverUrl`. */
export async function startPgBouncer(serverUrl: string, settings: Record<string, string | number> = {}) {
  const url = new URL(serverUrl);
  const port = await findFreePort();
  // PgBouncer reads its configuration once, as an unprivileged user.
  using directory = mkdtempDisposableSync(join(tmpdir(), "citrine-pgbouncer-"));
  chmodSync(directory.path, 0o755);
  const lines = Object.entries({
    listen_addr: "127.0.0.1",
    listen_port: port,
    unix_socket_dir: "",
    auth_type: "any",
    pool_mode: "transaction",
    ...settings,
  }).map(([name, value]) => `${name} = ${value}`);
  const file = join(directory.path, "pgbouncer.ini");
  writeFileSync(
    file,
    `[databases]\n* = host=127.0.0.1 port=${url.port} user=postgres\n[pgbouncer]\n${lines.join("\n")}\n`,
  );
  const child = spawn(PROGRAM, [file], { ...getServerUser(), stdio: "ignore" });
  const kill = () => child.kill("SIGKILL");
  process.once("exit", kill);
  child.unref();
  url.port = String(port);
  await waitUntil("PgBouncer to start", () => runSql(url.href, "select").catch(() => undefined));
  return {
    url: url.href,
    async close() {
      process.off("exit", kill);
      child.ref();
      if (kill()) await once(child, "exit");
    },
  };
}
