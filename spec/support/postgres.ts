import { execFile, execFileSync } from "node:child_process";
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { promisify } from "node:util";
import pg from "pg";
import { findFreePort } from "./servers.ts";

const DEBIAN_ROOT = "/usr/lib/postgresql";
const debianDirectories = existsSync(DEBIAN_ROOT)
  ? readdirSync(DEBIAN_ROOT)
      .sort((a, b) => Number(b) - Number(a))
      .map((version) => join(DEBIAN_ROOT, version, "bin"))
  : [];
const binDirectory = [...(process.env.PATH ?? "").split(delimiter), ...debianDirectories].find((directory) =>
  ["initdb", "pg_basebackup", "pg_ctl", "postgres"].every((program) => existsSync(join(directory, program))),
);

/** For `describeWithProgram`. */
export const postgres = { name: "PostgreSQL", installed: binDirectory !== undefined };

/** PostgreSQL does not run as root. */
export function getServerUser() {
  if (process.getuid?.() !== 0) return undefined;
  const getId = (flag: string) => Number(execFileSync("id", [flag, "nobody"], { encoding: "utf8" }));
  return { uid: getId("-u"), gid: getId("-g") };
}

export type PostgresServer = Awaited<ReturnType<typeof startPostgres>>;

interface ServerOptions {
  /** Starts a streaming standby of this server. */
  primaryUrl?: string;
  /** Written to the data directory before the start, such as `server.crt` or `pg_hba.conf`. */
  files?: Record<string, string>;
}

/** Starts a temporary server on loopback, which is stopped and deleted when the process ends. */
export async function startPostgres(
  settings: Record<string, string> = {},
  { primaryUrl, files = {} }: ServerOptions = {},
) {
  const directory = mkdtempSync(join(tmpdir(), "citrine-postgres-"));
  const user = getServerUser();
  if (user) chownSync(directory, user.uid, user.gid);
  const options = { ...user, cwd: directory };
  const dataDirectory = join(directory, "data");
  const port = await findFreePort();
  const flags = Object.entries({ port, listen_addresses: "127.0.0.1", unix_socket_directories: "", ...settings })
    .map(([name, value]) => `-c ${name}=${value}`)
    .join(" ");
  const runProgram = (program: string, ...args: string[]) =>
    promisify(execFile)(join(binDirectory as string, program), ["-D", dataDirectory, ...args], options);
  const buildUrl = (database: string) => `postgres://postgres@127.0.0.1:${port}/${database}`;
  let databaseCount = 0;

  const server = {
    port,
    url: buildUrl("postgres"),
    start: () => runProgram("pg_ctl", "start", "-w", "-l", join(directory, "log"), "-o", flags),
    /** `immediate` is a crash: the next start replays the write-ahead log. */
    stop: (mode: "fast" | "immediate" = "fast") => runProgram("pg_ctl", "stop", "-w", "-m", mode),
    promote: () => runProgram("pg_ctl", "promote", "-w"),
    /** Creates an empty database, and returns its URL. */
    async createDatabase(clauses = "") {
      const name = `spec${++databaseCount}`;
      await runSql(server.url, `create database ${name} ${clauses}`);
      return buildUrl(name);
    },
    remove() {
      process.off("exit", server.remove);
      if (existsSync(join(dataDirectory, "postmaster.pid"))) {
        execFileSync(
          join(binDirectory as string, "pg_ctl"),
          ["stop", "-D", dataDirectory, "-s", "-m", "immediate"],
          options,
        );
      }
      rmSync(directory, { recursive: true, force: true });
    },
  };
  process.on("exit", server.remove);
  await (primaryUrl
    ? runProgram("pg_basebackup", "-d", primaryUrl, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
    : runProgram("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"));
  for (const [name, content] of Object.entries(files)) {
    writeFileSync(join(dataDirectory, name), content, { mode: 0o600 });
    if (user) chownSync(join(dataDirectory, name), user.uid, user.gid);
  }
  await server.start();
  return server;
}

let sharedServer: Promise<PostgresServer> | undefined;

/** One server for all the specs that do not stop it. Each uses its own database or schema. */
export function getSharedPostgres() {
  sharedServer ??= startPostgres({ fsync: "off", max_connections: "200" });
  return sharedServer;
}

/** Runs one statement on a new connection, and returns the rows. */
export async function runSql(url: string, text: string, values?: unknown[]) {
  const client = new pg.Client(url);
  await client.connect();
  try {
    return (await client.query(text, values)).rows;
  } finally {
    await client.end();
  }
}
