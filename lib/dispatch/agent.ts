// Agent settings: the form that users write, and the normalized form in launch messages.

import type { SubscribeOptions } from "../brokers/broker.ts";
import { validateDestination } from "../brokers/validation.ts";
import type { InputPath } from "../common/errors.ts";
import { createInputError, formatValue, validateEnum, validateFields, validateString } from "../common/validation.ts";
import { isPlainObject, validateName } from "../extension.ts";
import { type Duration, parseDuration } from "../time/zone/duration.ts";

/** The agent that a launch starts. */
export interface AgentInput {
  /** The key of the agent's function in a host's `agents`. */
  agentId: string;
  /** With `"JMS"` and a `jmsQueueConfig`, the agent is called once for each message of that destination. */
  agentType?: string;
  /** A display name, which the agent receives in its config. */
  agentName?: string;
  /** Identifies this configuration of the agent. The agent receives it in its config. */
  configId?: string;
  /** A number of seconds, a string such as `"5m"`, or a `Temporal.Duration`. Zero means no timeout. */
  maxExecutionTime?: Duration;
  /** The destination that a `"JMS"` agent consumes. */
  jmsQueueConfig?: {
    /** The name of the queue or topic. */
    queueName: string;
    /** Default: "queue". */
    queueType?: "queue" | "topic";
    /** Topics only: the broker retains messages while the agent is not running. */
    isDurable?: boolean | "true" | "false";
    /** A JMS selector. ActiveMQ only. */
    messageSelector?: string;
  };
  /** Passed to the agent, with each value converted to a string. */
  parameters?: Readonly<Record<string, string | number | boolean>>;
}

/** The wire format. */
export interface AgentConfig extends AgentInput {
  maxExecutionTime?: number;
  jmsQueueConfig?: QueueConfig;
  parameters?: Readonly<Record<string, string>>;
}

export interface QueueConfig {
  queueName: string;
  queueType: "queue" | "topic";
  isDurable: "true" | "false";
  messageSelector?: string;
}

const STRING_FIELDS = ["agentType", "agentName", "configId"] as const;
const AGENT_FIELDS = new Set(["agentId", ...STRING_FIELDS, "maxExecutionTime", "jmsQueueConfig", "parameters"]);
const QUEUE_FIELDS = new Set(["queueName", "queueType", "isDurable", "messageSelector"]);
const MAX_AGENTS = 1000;

type InputOrigin = "user" | "wire";

/** Rejects unknown fields in user input, and ignores them in messages, for forward compatibility. */
export function parseAgents(input: unknown, path: InputPath, origin: InputOrigin): AgentConfig[] {
  if (!Array.isArray(input) || input.length === 0 || input.length > MAX_AGENTS) {
    throw createInputError(
      path,
      `agents must be an array of 1 to ${MAX_AGENTS} agents, such as [{ agentId: "Report" }]; received ${describeArray(input)}.`,
    );
  }
  return input.map((agent, index) => parseAgent(agent, [...path, index], origin));
}

function parseAgent(input: AgentInput, path: InputPath, origin: InputOrigin): AgentConfig {
  if (origin === "user" || !isPlainObject(input)) validateFields(input, AGENT_FIELDS, "an agent", path);
  const agent: AgentConfig = { agentId: validateName(input.agentId, [...path, "agentId"]) };
  for (const field of STRING_FIELDS)
    if (input[field] != null) agent[field] = validateString(input[field], [...path, field]);
  const { maxExecutionTime, jmsQueueConfig, parameters } = input;
  if (maxExecutionTime != null) agent.maxExecutionTime = parseSeconds(maxExecutionTime, [...path, "maxExecutionTime"]);
  if (parameters != null) agent.parameters = parseParameters(parameters, [...path, "parameters"]);
  // Java senders write an empty jmsQueueConfig for agents that have none.
  if (jmsQueueConfig != null && (origin === "user" || jmsQueueConfig.queueName)) {
    agent.jmsQueueConfig = parseQueue(jmsQueueConfig, [...path, "jmsQueueConfig"], origin);
  }
  if (origin === "user" && agent.jmsQueueConfig) {
    agent.agentType ??= "JMS";
    if (!isMessageDriven(agent))
      throw createInputError(
        [...path, "agentType"],
        `agentType must be "JMS" if jmsQueueConfig is set; received ${formatValue(agent.agentType)}.`,
      );
  }
  return agent;
}

/** Whether the agent consumes messages from a queue or a topic. */
export function isMessageDriven(agent: AgentConfig): agent is AgentConfig & { jmsQueueConfig: QueueConfig } {
  return agent.jmsQueueConfig !== undefined && agent.agentType?.toUpperCase() === "JMS";
}

/** `durableName` is used if the config asks for a durable subscription to a topic. */
export function toSubscribeOptions(queue: QueueConfig, durableName: string): SubscribeOptions {
  return {
    destination: { kind: queue.queueType, name: queue.queueName },
    prefetch: 1,
    selector: queue.messageSelector?.trim() || undefined,
    durableName: queue.queueType === "topic" && queue.isDurable === "true" ? durableName : undefined,
  };
}

/** Omits the content, which may include secret parameters. */
function describeArray(input: unknown): string {
  return Array.isArray(input) ? `${input.length} items` : `a value of type ${typeof input}`;
}

function parseSeconds(value: Duration, path: InputPath): number {
  if (typeof value === "object" || (typeof value === "string" && !/^\d+$/.test(value))) {
    return parseDuration(value, path) / 1000;
  }
  const seconds = typeof value === "string" ? Number(value) : value;
  if (Number.isFinite(seconds) && seconds >= 0) return seconds;
  throw createInputError(
    path,
    `maxExecutionTime must be a non-negative number of seconds or a string such as "5m"; received ${formatValue(value)}.`,
  );
}

function parseParameters(input: unknown, path: InputPath): Record<string, string> {
  if (!isPlainObject(input)) throw createInputError(path, "parameters must be an object that maps names to strings.");
  const entries = Object.entries(input).map(([name, value]) => {
    if (["string", "number", "boolean"].includes(typeof value)) return [name, String(value)];
    throw createInputError(
      [...path, name],
      `Parameter "${name}" must be a string, a number or a boolean. Encode an array or an object as a JSON string.`,
    );
  });
  return Object.fromEntries(entries);
}

function parseQueue(input: NonNullable<AgentInput["jmsQueueConfig"]>, path: InputPath, origin: InputOrigin) {
  if (origin === "user") validateFields(input, QUEUE_FIELDS, "jmsQueueConfig", path);
  const toLowerCase = (value: unknown): string => String(value).toLowerCase();
  const queue: QueueConfig = {
    queueName: validateName(input.queueName, [...path, "queueName"]),
    queueType: validateEnum(toLowerCase(input.queueType ?? "queue"), ["queue", "topic"] as const, [
      ...path,
      "queueType",
    ]),
    isDurable: validateEnum(toLowerCase(input.isDurable ?? false), ["true", "false"] as const, [...path, "isDurable"]),
  };
  if (input.messageSelector != null) {
    queue.messageSelector = validateString(input.messageSelector, [...path, "messageSelector"]);
  }
  try {
    validateDestination({ kind: queue.queueType, name: queue.queueName });
  } catch (error) {
    throw createInputError([...path, "queueName"], (error as Error).message);
  }
  return queue;
}
