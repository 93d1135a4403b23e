import { randomInt } from "node:crypto";
import { createSecureContext } from "node:tls";
import { CitrineError, getErrorMessage } from "../common/errors.ts";

const SCHEMES: Record<string, { protocol: "stomp" | "amqp"; secure: boolean; port: number }> = {
  "stomp:": { protocol: "stomp", secure: false, port: 61613 },
  "stomp+ssl:": { protocol: "stomp", secure: true, port: 61612 },
  "amqp:": { protocol: "amqp", secure: false, port: 5672 },
  "amqps:": { protocol: "amqp", secure: true, port: 5671 },
};

export interface TlsOptions {
  /** PEM-encoded CA certificates, which replace the default trust store. */
  readonly ca?: string | Buffer | undefined;
  /** A PEM-encoded client certificate. */
  readonly cert?: string | Buffer | undefined;
  /** The PEM-encoded private key of `cert`. */
  readonly key?: string | Buffer | undefined;
}

/** One server of a parsed broker URL, with its TLS options. */
export interface Endpoint {
  /** The URL without credentials or options. */
  readonly name: string;
  readonly protocol: "stomp" | "amqp";
  readonly host: string;
  readonly port: number;
  readonly tls: TlsOptions | undefined;
  readonly login: { readonly user: string; readonly password: string } | undefined;
  readonly virtualHost: string;
  /** The heartbeat interval. */
  readonly heartbeatSeconds: number;
  readonly queuePerPool: boolean;
}

/** `failover:(URL,URL)?OPTIONS`, in which ActiveMQ's Java client also accepts `//` and no parentheses. */
const FAILOVER_PATTERN = /^failover:(?:\/\/)?(?:\((.*)\)(?:\?([^()]*))?|([^(].*))$/is;
const URL_SEPARATOR_PATTERN = /,\s*(?=[a-z+]+:\/\/)/i;
const HOST_LIST_PATTERN = /^([^/]*\/\/(?:[^/?#]*@)?)([^/?#]*)([^@]*)$/s;
const MAX_SERVERS = 16;

export function getScheme(protocol: Endpoint["protocol"], secure: boolean): string | undefined {
  return Object.entries(SCHEMES).find(([, scheme]) => scheme.protocol === protocol && scheme.secure === secure)?.[0];
}

/**
 * Returns one endpoint for each server of a broker, in the order in which to try them. Errors never include the URL: a
 * password with an unescaped `/`, `?` or `#` can end up in any of its components.
 */
export function parseEndpoints(urlString: string, tls?: TlsOptions): Endpoint[] {
  const [, enclosedList, query, bareList] = FAILOVER_PATTERN.exec(urlString.trim()) ?? [];
  const { randomize = "false", ...sharedParameters } = Object.fromEntries(new URLSearchParams(query));
  const urls = (enclosedList ?? bareList ?? urlString).split(URL_SEPARATOR_PATTERN).flatMap(expandHostList);
  if (urls.length > MAX_SERVERS) throw createUrlError(`lists ${urls.length} servers, but the limit is ${MAX_SERVERS}.`);
  if (!/^(true|false)$/.test(randomize)) throw createUrlError("has an invalid randomize: it must be true or false.");
  const endpoints = urls.map((url) => parseEndpoint(url, tls, sharedParameters));
  for (const field of ["protocol", "virtualHost", "queuePerPool"] as const) {
    if (new Set(endpoints.map((endpoint) => endpoint[field])).size > 1)
      throw createUrlError(`lists servers that differ in ${field}. Use the same for each.`);
  }
  if (new Set(endpoints.map((endpoint) => !endpoint.tls)).size > 1)
    throw createUrlError("lists servers with and without TLS. Use the same scheme for each.");
  const sharedLogin = endpoints.find(({ login }) => login)?.login;
  const startIndex = randomize === "true" ? randomInt(endpoints.length) : 0;
  return [...endpoints.slice(startIndex), ...endpoints.slice(0, startIndex)].map((endpoint) => ({
    ...endpoint,
    login: endpoint.login ?? sharedLogin,
  }));
}

/** Converts `amqp://user@a,b/path` to one URL for each host. */
function expandHostList(url: string): string[] {
  const [, prefix, hosts, suffix] = HOST_LIST_PATTERN.exec(url) ?? [];
  return hosts?.split(",").map((host) => `${prefix}${host.trim()}${suffix}`) ?? [url];
}

function parseEndpoint(
  urlString: string,
  tls: TlsOptions | undefined,
  sharedParameters: Record<string, string>,
): Endpoint {
  const url = URL.parse(urlString);
  const scheme = url && SCHEMES[url.protocol];
  if (/^(tcp|ssl|nio):/.test(url?.protocol ?? ""))
    throw createUrlError("has an OpenWire scheme. Use stomp://HOST:PORT or stomp+ssl:// with ActiveMQ's STOMP port.");
  if (!url?.hostname || !scheme) {
    throw createUrlError(
      "must be stomp://HOST:PORT or stomp+ssl:// (ActiveMQ), or amqp://HOST:PORT or amqps:// (RabbitMQ). For several servers, write HOST:PORT,HOST:PORT or failover:(URL,URL).",
    );
  }
  if (`${url.pathname}${url.search}${url.hash}`.includes("@")) {
    throw createUrlError(
      "has an unescaped /, ? or # in its user name or password. Percent-encode them as %2F, %3F and %23.",
    );
  }
  if (tls && !scheme.secure)
    throw createUrlError("has an unencrypted scheme, but TLS options are set. Use stomp+ssl:// or amqps://.");
  if (tls) validateTlsOptions(tls);
  const virtualHost = decodeUrlComponent(url.pathname.slice(1));
  if (virtualHost && scheme.protocol === "stomp")
    throw createUrlError("has a path, but ActiveMQ has no virtual hosts. Remove it.");
  const {
    heartbeat = "3",
    queuePerPool = "false",
    ...unknownParameters
  } = { ...sharedParameters, ...Object.fromEntries(url.searchParams) };
  if (Object.keys(unknownParameters).length > 0)
    throw createUrlError(
      "has an unknown query parameter. The parameters are heartbeat, queuePerPool and, after failover:(…), randomize.",
    );
  if (!/^[1-9]\d{0,2}$/.test(heartbeat))
    throw createUrlError("has an invalid heartbeat: it must be an integer from 1 to 999 (seconds).");
  if (!/^(true|false)$/.test(queuePerPool))
    throw createUrlError("has an invalid queuePerPool: it must be true or false.");
  const port = url.port ? Number(url.port) : scheme.port;
  return {
    name: `${url.protocol}//${url.hostname}:${port}${virtualHost && url.pathname}`,
    protocol: scheme.protocol,
    host: url.hostname.replace(/^\[|\]$/g, ""),
    port,
    tls: scheme.secure ? { ca: tls?.ca, cert: tls?.cert, key: tls?.key } : undefined,
    login: url.username
      ? { user: decodeUrlComponent(url.username), password: decodeUrlComponent(url.password) }
      : undefined,
    virtualHost: virtualHost || "/",
    heartbeatSeconds: Number(heartbeat),
    queuePerPool: queuePerPool === "true",
  };
}

function validateTlsOptions({ ca, cert, key }: TlsOptions): void {
  const createTlsError = (problem: string): CitrineError => new CitrineError("INVALID_TLS", `The broker's ${problem}.`);
  if (ca !== undefined && !ca.includes("-----BEGIN")) throw createTlsError("ca must contain PEM-encoded certificates");
  if (!cert !== !key) throw createTlsError("cert and key must be set together");
  try {
    createSecureContext({ cert, key });
  } catch (error) {
    throw createTlsError(`cert and key must be a matching PEM-encoded pair: ${getErrorMessage(error)}`);
  }
}

function decodeUrlComponent(component: string): string {
  if (/%(0.|1.)/i.test(component))
    throw createUrlError("contains a control character. Remove it, or percent-encode a literal % as %25.");
  try {
    return decodeURIComponent(component);
  } catch {
    throw createUrlError("has a malformed percent-encoding. Encode a literal % as %25.");
  }
}

function createUrlError(problem: string): CitrineError {
  return new CitrineError("INVALID_BROKER_URL", `The broker's URL ${problem}`);
}
