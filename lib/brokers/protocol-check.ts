// Distinguishes a wrong port or scheme from an outage, by what the port responds to a request without credentials.
import { connect, isIP } from "node:net";
import { connect as connectTls } from "node:tls";
import { CitrineError, getErrorMessage } from "../common/errors.ts";
import type { Driver } from "./driver.ts";
import { type Endpoint, getScheme } from "./endpoint.ts";

const PROBE_TIMEOUT_MS = 2000;
/** A STOMP server responds to this frame. Most other servers reject it in their own protocol. */
const PROBE_REQUEST = "CONNECT\naccept-version:1.2\n\n\0";
const TLS_ALERT_RECORD = 0x15;
const PROTOCOL_NAMES = { stomp: "STOMP", amqp: "AMQP" };
const PROTOCOL_SIGNATURES: readonly [protocol: string, pattern: RegExp][] = [
  [PROTOCOL_NAMES.stomp, /^\s*(CONNECTED|ERROR)\r?\n/],
  [PROTOCOL_NAMES.amqp, /^AMQP/],
  ["OpenWire", /^.{5}ActiveMQ/s],
  ["HTTP", /^HTTP\//],
];

/** Until `driver` has connected once, a failed handshake rejects with BROKER_REFUSED if the port has another protocol. */
export function withProtocolCheck(driver: Driver, endpoint: Endpoint): Driver {
  let hasConnected = false;
  return {
    ...driver,
    async connect(sessionController) {
      try {
        const session = await driver.connect(sessionController);
        hasConnected = true;
        return session;
      } catch (error) {
        if (hasConnected || error instanceof CitrineError || isUnreachable(error)) throw error;
        // A proxy whose broker is down also closes the connection without a response.
        const hint = `If the broker is running, check that port ${endpoint.port} serves ${PROTOCOL_NAMES[endpoint.protocol]}`;
        throw (
          (await findProtocolMismatch(endpoint)) ?? new Error(`${getErrorMessage(error)}. ${hint}`, { cause: error })
        );
      }
    },
  };
}

function isUnreachable(error: unknown): boolean {
  const { syscall } = error as NodeJS.ErrnoException;
  return error instanceof AggregateError || syscall === "connect" || syscall === "getaddrinfo";
}

async function findProtocolMismatch(endpoint: Endpoint): Promise<CitrineError | undefined> {
  const [plainResponse, tlsResponse] = await Promise.all([probePort(endpoint, false), probePort(endpoint, true)]);
  const usesTls = tlsResponse !== undefined || plainResponse?.charCodeAt(0) === TLS_ALERT_RECORD;
  const response = usesTls ? tlsResponse : plainResponse;
  if (!usesTls && !response) return undefined;
  const expectedProtocol = PROTOCOL_NAMES[endpoint.protocol];
  const protocol =
    response && (PROTOCOL_SIGNATURES.find(([, pattern]) => pattern.test(response))?.[0] ?? "an unknown protocol");
  const createError = (problem: string): CitrineError =>
    new CitrineError("BROKER_REFUSED", `The port of ${endpoint.name} ${problem}`);
  if (protocol && protocol !== expectedProtocol) {
    return createError(
      `serves ${protocol}, not ${expectedProtocol}. Use stomp:// with ActiveMQ's STOMP port (61613 by default), or amqp:// with RabbitMQ's AMQP port (5672).`,
    );
  }
  if (usesTls === (endpoint.tls !== undefined)) return undefined;
  return createError(`${usesTls ? "requires" : "does not use"} TLS. Use ${getScheme(endpoint.protocol, usesTls)}//.`);
}

/** Resolves to the first bytes received, which may be none, or to undefined if no connection was established. */
function probePort({ host, port, tls }: Endpoint, useTls: boolean): Promise<string | undefined> {
  const options = { host, port, signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) };
  // The probe sends no secret, and its result only selects an error message, so any certificate will do.
  const socket = useTls
    ? connectTls({ ...options, ...tls, servername: isIP(host) ? undefined : host, rejectUnauthorized: false })
    : connect(options);
  let response: string | undefined;
  return new Promise((resolve) => {
    socket
      .on(useTls ? "secureConnect" : "connect", () => {
        response = "";
        socket.write(PROBE_REQUEST);
      })
      .on("data", (chunk: Buffer) => {
        response = chunk.toString("latin1", 0, 100);
        socket.destroy();
      })
      .on("error", () => {})
      .on("close", () => resolve(response));
  });
}
