// Reads a postgres:// URL in libpq's syntax, and rewrites it to URLs that pg reads correctly.
import { accessSync, constants, statSync } from "node:fs";
import { unescape as decodeUrlComponent } from "node:querystring";
import type { CitrineError } from "../../../lib/common/errors.ts";
import { createInputError, formatValue } from "../../../lib/common/validation.ts";

export interface DatabaseUrl {
  /** For each server, a pg connection string. Under libpq's `prefer` and `allow`, a second has the other transport. */
  readonly servers: readonly (readonly string[])[];
  readonly poolSize: number;
  readonly connectTimeoutMs: number;
  /** Undefined means LISTEN unless the server is a pooler. */
  readonly listen: boolean | undefined;
}

const URL_PATTERN = /^(postgres(?:ql)?:\/\/(?:[^/?#]*@)?)([^/?#]*)\/?([^?#]*)\??([^#]*)/i;
const MAX_SERVERS = 16;
const MAX_POOL_SIZE = 1000;
const MAX_CONNECT_TIMEOUT_SECONDS = 86_400;
const DEFAULT_POOL_SIZE = 10;
const DEFAULT_CONNECT_TIMEOUT_SECONDS = 10;
const SSL_MODES = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full", "no-verify"];
const TLS_FILE_PARAMETERS = ["sslrootcert", "sslcert", "sslkey"];
const REWRITTEN_PARAMETERS = new Set(["host", "port", "ssl", "sslmode", "uselibpqcompat"]);

/** Maps each name to its value, which is still percent-encoded. */
type Parameters = Map<string, string>;

/** The errors omit `url`, since it may contain a password. */
export function parseDatabaseUrl(url: string): DatabaseUrl {
  const [, prefix, authority = "", database, query = ""] = URL_PATTERN.exec(url) ?? [];
  // A URL may omit its host and name a socket in its query string.
  const isValidAddress = (address: string): boolean => URL.canParse(`${prefix}${address || "localhost"}/`);
  if (prefix === undefined || !authority.split(",").every(isValidAddress)) {
    throw createUrlError(
      "must have the form postgres://user:password@host:5432/database. Percent-encode any / ? # or @ in the password.",
    );
  }
  const parameters: Parameters = new Map(
    query.matchAll(/([^&=]+)=?([^&]*)/g).map(([, name = "", value = ""]) => [name, value]),
  );
  // Citrine writes, so of several servers it uses the writable one even under `any`.
  readEnum(parameters, "target_session_attrs", ["any", "read-write", "primary"]);
  const tlsQueries = getTlsQueries(parameters);
  const otherQueries = [...parameters]
    .filter(([name, value]) => !REWRITTEN_PARAMETERS.has(name) && !(name === "sslrootcert" && value === "system"))
    .map(([name, value]) => `${name}=${value}`);
  const listen = readEnum(parameters, "listen", ["true", "false"]);
  const connectTimeoutSeconds = readInteger(parameters, "connect_timeout", 0, MAX_CONNECT_TIMEOUT_SECONDS);
  return {
    servers: getServers(authority, parameters).map(({ address, queries, isSocket }) =>
      // As in libpq, a Unix socket ignores sslmode.
      (isSocket ? ["sslmode=disable"] : tlsQueries).map(
        (tlsQuery) => `${prefix}${address}/${database}?${[...otherQueries, ...queries, tlsQuery].join("&")}`,
      ),
    ),
    poolSize: readInteger(parameters, "pool_size", 1, MAX_POOL_SIZE) ?? DEFAULT_POOL_SIZE,
    connectTimeoutMs: (connectTimeoutSeconds ?? DEFAULT_CONNECT_TIMEOUT_SECONDS) * 1000,
    listen: listen === undefined ? undefined : listen === "true",
  };
}

/** The `host` and `port` parameters may be lists too, and override the URL's authority. */
function getServers(authority: string, parameters: Parameters) {
  const [hosts, ports] = ["host", "port"].map((name) => parameters.get(name)?.split(/,|%2C/i));
  const addresses = authority.split(",");
  const count = (hosts ?? addresses).length;
  if (count > MAX_SERVERS) throw createUrlError(`lists ${count} servers, but the limit is ${MAX_SERVERS}.`);
  if (count > 1 && (hosts ?? addresses).includes(""))
    throw createUrlError("has an empty entry in its list of hosts. Remove the extra comma.");
  if (ports && ports.length !== 1 && ports.length !== count)
    throw createUrlError(`lists ${ports.length} ports for ${count} hosts. Specify one port, or one for each host.`);
  return Array.from({ length: count }, (_, index) => {
    const address = addresses[index] ?? (addresses[0] as string);
    const [host, port] = [hosts?.[index], ports?.[index] ?? ports?.[0]];
    const queries = [host && `host=${host}`, port && `port=${port}`].filter(Boolean);
    return { address, queries, isSocket: /^(\/|%2F)/i.test(host || address) };
  });
}

/**
 * Returns the TLS parameters for pg, in the order in which to try them. Every mode that encrypts also verifies the
 * certificate and the host name, unless `no-verify` or `uselibpqcompat=true` opts out.
 */
function getTlsQueries(parameters: Parameters): string[] {
  const rootCertificate = parameters.get("sslrootcert");
  const fileParameters = TLS_FILE_PARAMETERS.filter((name) => parameters.get(name));
  for (const name of fileParameters) {
    if (name !== "sslrootcert" || rootCertificate !== "system") assertReadableFile(parameters, name);
  }
  const isLibpqCompatible = readEnum(parameters, "uselibpqcompat", ["true", "false"]) === "true";
  const ssl = readEnum(parameters, "ssl", ["true", "false", "1", "0", "no-verify", ""]);
  let mode = parameters.get("sslmode") ? readEnum(parameters, "sslmode", SSL_MODES) : undefined;
  if (fileParameters.length > 0) mode ??= "verify-full";
  // pg then reads PGSSLMODE.
  if (mode === undefined && ssl === undefined) return [""];
  mode ??= ssl === "false" || ssl === "0" ? "disable" : ssl === "no-verify" ? ssl : "verify-full";
  if (mode === "disable" || mode === "no-verify") return [`sslmode=${mode}`];
  if (mode === "verify-full" || !isLibpqCompatible || rootCertificate === "system") return ["sslmode=verify-full"];
  if (mode === "verify-ca" && !rootCertificate)
    throw createUrlError("has sslmode=verify-ca, but no CA to verify against. Add sslrootcert=/path/to/ca.pem.");
  const encrypted = rootCertificate ? "uselibpqcompat=true&sslmode=verify-ca" : "sslmode=no-verify";
  if (mode === "prefer") return [encrypted, "sslmode=disable"];
  return mode === "allow" ? ["sslmode=disable", encrypted] : [encrypted];
}

function assertReadableFile(parameters: Parameters, name: string): void {
  const path = decodeUrlComponent((parameters.get(name) as string).replaceAll("+", " "));
  let problem = "not a file";
  try {
    accessSync(path, constants.R_OK);
    if (statSync(path).isFile()) return;
  } catch (error) {
    problem = String((error as NodeJS.ErrnoException).code);
  }
  throw createUrlError(`has ${name}=${formatValue(path)}, which cannot be read (${problem}). Set it to a PEM file.`);
}

function readEnum(parameters: Parameters, name: string, values: readonly string[]): string | undefined {
  const value = parameters.get(name);
  if (value === undefined || values.includes(value)) return value;
  throw createUrlError(`has ${name}=${formatValue(value)}. Use one of ${values.filter(Boolean).join(", ")}.`);
}

function readInteger(parameters: Parameters, name: string, min: number, max: number): number | undefined {
  const value = parameters.get(name);
  if (value === undefined) return undefined;
  if (/^\d+$/.test(value) && Number(value) >= min && Number(value) <= max) return Number(value);
  throw createUrlError(`has ${name}=${formatValue(value)}. Use an integer from ${min} to ${max}.`);
}

function createUrlError(problem: string): CitrineError {
  return createInputError(["store"], `The database URL ${problem}`);
}
