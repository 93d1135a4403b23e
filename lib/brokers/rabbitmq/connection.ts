import { type Channel, type ChannelModel, connect } from "amqplib";
import { CitrineError, getErrorMessage } from "../../common/errors.ts";
import { classifyTlsError, createRefusedError } from "../driver.ts";
import type { Endpoint } from "../endpoint.ts";

export const ACCESS_REFUSED = 403;
export const NOT_FOUND = 404;
const RESOURCE_LOCKED = 405;
export const PRECONDITION_FAILED = 406;

/** Also finds the code of an error that `classifyError` has converted. */
export function getReplyCode(error: unknown): unknown {
  return ((error instanceof CitrineError ? error.cause : error) as { code?: unknown } | undefined)?.code;
}

/** One AMQP connection. It closes when `sessionController` aborts, and aborts it when it fails. */
export class AmqpConnection {
  readonly model: ChannelModel;
  readonly name: string;
  /** False before RabbitMQ 4, and once the default queue type is known to be classic. */
  mayDefaultToQuorum: boolean;
  #isClosing = false;

  private constructor(model: ChannelModel, name: string, sessionController: AbortController) {
    this.model = model;
    this.name = name;
    this.mayDefaultToQuorum = Number.parseInt(model.connection.serverProperties.version, 10) >= 4;
    const handleDisconnect = (error?: Error): void => {
      if (!this.#isClosing)
        sessionController.abort(new Error(error ? error.message : "the broker closed the connection"));
    };
    model.on("error", handleDisconnect).on("close", handleDisconnect);
  }

  static async open(endpoint: Endpoint, sessionController: AbortController): Promise<AmqpConnection> {
    const { name, host, port, tls, login, virtualHost, heartbeatSeconds } = endpoint;
    const address = {
      protocol: tls ? "amqps" : "amqp",
      hostname: host,
      port,
      username: login?.user,
      password: login?.password,
      vhost: encodeURIComponent(virtualHost),
      heartbeat: heartbeatSeconds,
    };
    // `signal` destroys the socket; amqplib only half-closes it, which an unresponsive broker never completes.
    const socketOptions = { ...tls, noDelay: true, timeout: heartbeatSeconds * 3000, signal: sessionController.signal };
    try {
      sessionController.signal.throwIfAborted();
      return new AmqpConnection(await connect(address, socketOptions), name, sessionController);
    } catch (error) {
      const message = getErrorMessage(error);
      if (message.includes("ACCESS-REFUSED")) throw createRefusedError(name, "The user name or password is incorrect.");
      if (/NOT[-_]ALLOWED/.test(message) || message.includes("Expected ConnectionOpenOk")) {
        throw createRefusedError(name, "The virtual host does not exist, or this user has no permission on it.");
      }
      throw classifyTlsError(error, endpoint);
    }
  }

  /** The broker's `channel_max`. */
  get channelLimit(): number {
    return (this.model.connection as unknown as { channelMax: number }).channelMax;
  }

  /** Converts a rejection by the broker to BROKER_REFUSED. Returns any other error unchanged. */
  classifyError(error: unknown): unknown {
    if (error instanceof CitrineError) return error;
    const message = getErrorMessage(error);
    if (message.startsWith("No channels left")) {
      const reason = `All ${this.channelLimit} channels of the connection are in use. Raise the broker's channel_max.`;
      return createRefusedError(this.name, reason);
    }
    const code = getReplyCode(error);
    if (code !== ACCESS_REFUSED && code !== RESOURCE_LOCKED && code !== PRECONDITION_FAILED) return error;
    return createRefusedError(this.name, message.replace(/^.* with message "(.*)"$/s, "$1"), error);
  }

  /** Runs `callback` on a temporary channel, because any rejection closes the channel. */
  async withChannel<T>(callback: (channel: Channel) => Promise<T>): Promise<T> {
    const channel = await this.model.createChannel();
    channel.on("error", () => {});
    try {
      return await callback(channel);
    } catch (error) {
      throw this.classifyError(error);
    } finally {
      await closeChannel(channel);
    }
  }

  /** Like `withChannel`, but returns undefined if the queue or exchange does not exist. */
  async findResource<T>(callback: (channel: Channel) => Promise<T>): Promise<T | undefined> {
    try {
      return await this.withChannel(callback);
    } catch (error) {
      if (getReplyCode(error) !== NOT_FOUND) throw error;
      return undefined;
    }
  }

  async close(): Promise<void> {
    this.#isClosing = true;
    await this.model.close().catch(() => {});
  }
}

export async function closeChannel(channel: Channel): Promise<void> {
  // amqplib emits `error` before it marks the channel closed, and closing it twice would fail the connection.
  await Promise.resolve();
  await channel.close().catch(() => {});
}
