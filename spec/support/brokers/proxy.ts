import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { createServer as createTlsServer, type TlsOptions } from "node:tls";

export type Proxy = Awaited<ReturnType<typeof startProxy>>;

/**
 * A loopback TCP proxy in front of a broker, for fault injection. With `tls` it also terminates TLS. `editRequest` may
 * change each chunk from a client in place.
 */
export async function startProxy(brokerUrl: string, tls?: TlsOptions, editRequest?: (chunk: Buffer) => void) {
  const target = new URL(brokerUrl);
  const sockets = new Set<Socket>();
  let mode: "open" | "disconnected" | "frozen" | "dropping-responses" = "open";
  const forwardData = (from: Socket, to: Socket, shouldForward: () => boolean) => {
    sockets.add(from);
    from
      .setNoDelay()
      .on("data", (chunk) => shouldForward() && to.write(chunk))
      .on("error", () => {})
      .on("close", () => {
        sockets.delete(from);
        to.end();
      });
  };
  const handleConnection = (client: Socket) => {
    if (mode === "disconnected") return void client.destroy();
    const broker = connect(Number(target.port), "127.0.0.1");
    if (editRequest) client.on("data", editRequest);
    forwardData(client, broker, () => mode !== "frozen");
    forwardData(broker, client, () => mode === "open");
  };
  const server = (tls ? createTlsServer(tls, handleConnection) : createServer(handleConnection)).listen(0, "127.0.0.1");
  await once(server, "listening");
  const resetConnections = (nextMode: typeof mode) => {
    mode = nextMode;
    for (const socket of sockets) socket.destroy();
  };
  const scheme = tls ? { "stomp:": "stomp+ssl:", "amqp:": "amqps:" }[target.protocol] : target.protocol;
  return {
    url: `${scheme}//127.0.0.1:${(server.address() as AddressInfo).port}`,
    /** Closes every connection and rejects new ones. */
    disconnect: () => resetConnections("disconnected"),
    /** Keeps connections open and drops all data. */
    freeze() {
      mode = "frozen";
    },
    /** Forwards requests to the broker and drops its responses. */
    dropResponses() {
      mode = "dropping-responses";
    },
    /** Closes the existing connections, which may have lost data, and accepts new ones. */
    restore: () => resetConnections("open"),
    async close() {
      resetConnections("disconnected");
      await once(server.close(), "close");
    },
  };
}
