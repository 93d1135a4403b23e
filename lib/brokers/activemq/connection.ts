import { connect, isIP, type Socket } from "node:net";
import { connect as connectTls } from "node:tls";
import { CitrineError } from "../../common/errors.ts";
import { classifyTlsError, createRefusedError, createUnsupportedError } from "../driver.ts";
import type { Endpoint } from "../endpoint.ts";
import { encodeFrame, type Frame, FrameReader, type Headers } from "./frames.ts";

/** ActiveMQ omits a heartbeat after any other frame, so two silent intervals are normal. */
const MAX_MISSED_HEARTBEATS = 3;
const TICKS_PER_HEARTBEAT = 3;
/** Flushing early lets the broker process a batch while the rest is being written. */
const FLUSH_THRESHOLD_BYTES = 8192;
/** The key in `#pendingResponses` of the response to CONNECT, which has no `receipt-id`. */
const HANDSHAKE_ID = "connect";
const ACCESS_DENIED_PATTERN = /SecurityException|InvalidClientID|password|credential|authenticat|authoriz/i;
const TRANSIENT_ERROR_PATTERN =
  /BrokerStopped|ResourceAllocation|IOException|SuppressReply|XAException|TransactionRolledBack/;

/** One STOMP connection. It closes when `sessionController` aborts, and aborts it when it fails. */
export class StompConnection {
  /** False if the CONNECTED frame has no `server` header. */
  isActiveMq = false;
  /** Called for an ERROR frame that matches no request. If unset, such a frame fails the connection. */
  onUnmatchedError: (() => unknown) | undefined;
  readonly #endpoint: Endpoint;
  readonly #sessionController: AbortController;
  readonly #socket: Socket;
  readonly #heartbeatTimer: NodeJS.Timeout;
  readonly #pendingResponses = new Map<string, { resolve(frame: Frame): void; reject(error: unknown): void }>();
  readonly #listeners = new Map<string, (frame: Frame) => void>();
  readonly #handleSessionAbort = (): void => this.#destroy(this.#sessionController.signal.reason);
  #phase: "opening" | "open" | "closing" = "opening";
  #failure: unknown;
  #lastId = 0;
  #silentTickCount = 0;
  #expectsHeartbeats = true;

  private constructor(endpoint: Endpoint, sessionController: AbortController) {
    const { host, port, tls, heartbeatSeconds } = endpoint;
    this.#endpoint = endpoint;
    this.#sessionController = sessionController;
    this.#socket = tls
      ? connectTls({ host, port, ...tls, servername: isIP(host) ? undefined : host })
      : connect({ host, port });
    const reader = new FrameReader();
    this.#socket
      .setNoDelay()
      .on("error", (error) => this.#destroy(classifyTlsError(error, endpoint)))
      .on("close", () => this.#destroy(new Error("the broker closed the connection")))
      .on("data", (chunk: Buffer) => {
        this.#silentTickCount = 0;
        try {
          const frames = reader.read(chunk);
          // ActiveMQ delays its next frame until this one is acknowledged. Writing avoids TCP's 40 ms delayed ACK.
          if (frames.length > 0) this.#sendHeartbeat();
          for (const frame of frames) this.#handleFrame(frame);
        } catch (error) {
          this.#destroy(error);
        }
      });
    this.#heartbeatTimer = setInterval(() => this.#checkHeartbeat(), (heartbeatSeconds * 1000) / TICKS_PER_HEARTBEAT);
    sessionController.signal.addEventListener("abort", this.#handleSessionAbort);
  }

  static async open(
    endpoint: Endpoint,
    sessionController: AbortController,
    clientId?: string,
  ): Promise<StompConnection> {
    sessionController.signal.throwIfAborted();
    const connection = new StompConnection(endpoint, sessionController);
    try {
      await connection.#performHandshake(clientId);
      return connection;
    } catch (error) {
      connection.#destroy(error);
      throw error;
    }
  }

  generateId(): string {
    return String(++this.#lastId);
  }

  /** Frames written in the same tick are flushed together. */
  write(command: string, headers: Headers, body?: Buffer): void {
    if (this.#failure) return;
    if (!this.#socket.writableCorked) {
      this.#socket.cork();
      process.nextTick(() => this.#socket.uncork());
    }
    this.#socket.write(encodeFrame(command, headers, body));
    if (this.#socket.writableLength >= FLUSH_THRESHOLD_BYTES) this.#socket.uncork();
  }

  /** Resolves on the broker's receipt. */
  request(command: string, headers: Headers, body?: Buffer): Promise<unknown> {
    const receipt = this.generateId();
    this.write(command, { receipt, ...headers }, body);
    return this.#waitForResponse(receipt);
  }

  /** Resolves to an unsubscribe function, which returns unacknowledged messages to the broker. */
  async subscribe(headers: Headers, listener: (frame: Frame) => void): Promise<() => Promise<void>> {
    const id = this.generateId();
    this.#listeners.set(id, listener);
    const unsubscribe = async (): Promise<void> => {
      this.#listeners.delete(id);
      await this.request("UNSUBSCRIBE", { id });
    };
    try {
      await this.request("SUBSCRIBE", { id, ...headers });
    } catch (error) {
      // ActiveMQ retains even a subscription that it rejected.
      unsubscribe().catch(() => {});
      throw error;
    }
    return unsubscribe;
  }

  /** Calls `onMessage` for each of a queue's messages without consuming it. */
  async browse(destination: string, selector: string | undefined, onMessage?: (frame: Frame) => void): Promise<void> {
    if (!this.isActiveMq)
      throw createUnsupportedError(
        `${this.#endpoint.name} does not identify itself as ActiveMQ, so its queues cannot be browsed.`,
      );
    const endId = this.generateId();
    const subscribed = this.subscribe({ destination, selector, browser: "true" }, (frame) => {
      if (frame.headers.browser === "end" && frame.headers["message-id"] === "0") this.#resolveResponse(endId, frame);
      else onMessage?.(frame);
    });
    const [unsubscribe] = await Promise.all([subscribed, this.#waitForResponse(endId)]).finally(() =>
      this.#pendingResponses.delete(endId),
    );
    await unsubscribe();
  }

  /** Resolves when the broker has processed every frame written so far. Never rejects. */
  async close(): Promise<void> {
    this.#phase = "closing";
    await this.request("DISCONNECT", {}).catch(() => {});
    this.#destroy(new Error("the connection was closed"));
  }

  async #performHandshake(clientId: string | undefined): Promise<void> {
    const { host, login, heartbeatSeconds } = this.#endpoint;
    this.write("CONNECT", {
      "accept-version": "1.2",
      host,
      login: login?.user,
      passcode: login?.password,
      "client-id": clientId,
      // ActiveMQ has no grace period, so the declared send interval is longer than the actual one.
      "heart-beat": `${heartbeatSeconds * MAX_MISSED_HEARTBEATS * 1000},${heartbeatSeconds * 1000}`,
    });
    const { server, "heart-beat": heartbeatHeader = "0" } = (await this.#waitForResponse(HANDSHAKE_ID)).headers;
    this.isActiveMq = server?.startsWith("ActiveMQ/") ?? false;
    if (server && !this.isActiveMq) throw this.#createOtherServerError(server);
    this.#expectsHeartbeats = Number.parseInt(heartbeatHeader, 10) > 0;
    this.#phase = "open";
  }

  #createOtherServerError(server: string): CitrineError {
    const remedy = server.startsWith("RabbitMQ")
      ? "Use amqp:// with its AMQP port"
      : "Use ActiveMQ Classic or RabbitMQ";
    return createUnsupportedError(
      `${this.#endpoint.name} is ${server}, but stomp:// is for ActiveMQ Classic. ${remedy}.`,
    );
  }

  #waitForResponse(id: string): Promise<Frame> {
    if (this.#failure) return Promise.reject(this.#failure);
    return new Promise((resolve, reject) => this.#pendingResponses.set(id, { resolve, reject }));
  }

  #resolveResponse(id: string, frame: Frame): void {
    this.#pendingResponses.get(id)?.resolve(frame);
    this.#pendingResponses.delete(id);
  }

  #handleFrame(frame: Frame): void {
    const { subscription = "", "receipt-id": id = "" } = frame.headers;
    if (frame.command === "MESSAGE") this.#listeners.get(subscription)?.(frame);
    else if (frame.command === "RECEIPT") this.#resolveResponse(id, frame);
    else if (frame.command === "CONNECTED") this.#resolveResponse(HANDSHAKE_ID, frame);
    else if (frame.command === "ERROR") this.#handleErrorFrame(id, frame);
    else throw new Error("the server on this port does not use STOMP");
  }

  /** ActiveMQ keeps the connection open after rejecting a frame. */
  #handleErrorFrame(id: string, { headers, body }: Frame): void {
    const { name } = this.#endpoint;
    const [exception = ""] = body.toString("utf8", 0, 1000).split("\n");
    const reason = headers.message ?? exception;
    // RabbitMQ takes the `host` header for a virtual host, and rejects it before it identifies itself.
    if (this.#phase === "opening" && reason === "Bad CONNECT") throw this.#createOtherServerError("RabbitMQ");
    if (this.#phase === "opening" && ACCESS_DENIED_PATTERN.test(`${exception} ${reason}`))
      throw createRefusedError(name, reason);
    const pendingResponse = this.#pendingResponses.get(id);
    if (!pendingResponse && this.onUnmatchedError) return void this.onUnmatchedError();
    if (!pendingResponse) throw new Error(reason);
    this.#pendingResponses.delete(id);
    pendingResponse.reject(
      TRANSIENT_ERROR_PATTERN.test(exception)
        ? new CitrineError("BROKER_DOWN", `The broker ${name} is temporarily unavailable: ${reason}`)
        : createRefusedError(name, reason),
    );
  }

  #sendHeartbeat(): void {
    if (this.#phase === "open") this.#socket.write("\n");
  }

  /** Counts ticks instead of elapsed time, so that an event loop stall is not mistaken for a broker failure. */
  #checkHeartbeat(): void {
    this.#sendHeartbeat();
    if (this.#expectsHeartbeats && ++this.#silentTickCount > MAX_MISSED_HEARTBEATS * TICKS_PER_HEARTBEAT) {
      this.#destroy(new Error(`no heartbeat for ${MAX_MISSED_HEARTBEATS * this.#endpoint.heartbeatSeconds} s`));
    }
  }

  #destroy(error: unknown): void {
    if (this.#failure) return;
    this.#failure = error;
    clearInterval(this.#heartbeatTimer);
    this.#sessionController.signal.removeEventListener("abort", this.#handleSessionAbort);
    this.#socket.destroy();
    const isHandshakeRejected = this.#phase === "opening" && error instanceof CitrineError;
    if (this.#phase !== "closing" && !isHandshakeRejected) this.#sessionController.abort(error);
    for (const { reject } of this.#pendingResponses.values()) reject(error);
    this.#pendingResponses.clear();
  }
}
