// The commands that managers send to hosts. docs/protocol.md specifies the wire format.
import { createHash } from "node:crypto";
import { type Address, type Content, type Destination, type Message, toJsonBody } from "../brokers/broker.ts";
import { createInvalidMessageError } from "../brokers/validation.ts";
import { validateEnum, validateInteger } from "../common/validation.ts";
import { isPlainObject, type Untyped, validateName } from "../extension.ts";
import { type AgentConfig, parseAgents } from "./agent.ts";
import type { LaunchMode } from "./launch.ts";

export const PROTOCOL_VERSION = "1.0";
export const TO_ANY: Destination = { kind: "queue", name: "am-to-any" };
export const TO_MANY: Destination = { kind: "topic", name: "am-to-many" };
export const TO_MANAGERS: Destination = { kind: "queue", name: "to-ma" };

/** The protocol dictates the misspelling. */
export const RUN_SCHEDULED = "run-shcheduled-agent";

export interface ScheduledLaunch {
  readonly type: typeof RUN_SCHEDULED;
  readonly runMode: "schedule";
  readonly agentGroupName: string;
  readonly executionId: string;
  readonly agents: readonly AgentConfig[];
  /** The job's data, merged with the trigger's or the fire's. */
  readonly data?: unknown;
}

interface AsapCommand {
  readonly runMode: "asap";
  readonly agentGroupName: string;
  readonly executionId: string;
  /** Identifies the host process that the command addresses. */
  readonly incarnation: number;
  /** A fencing token: a later command has a higher one, regardless of delivery order. */
  readonly token: number;
}

export interface StartCommand extends AsapCommand {
  readonly type: "start-asap-agent";
  readonly mode: LaunchMode;
  /** The sequence number of the host's last report that the manager had stored. */
  readonly sequence: number;
  readonly agents: readonly AgentConfig[];
}

export interface StopCommand extends AsapCommand {
  readonly type: "stop-asap-agent";
}

export interface ClaimAnswer {
  readonly type: "claim-answer";
  readonly executionId: string;
  readonly incarnation: number;
  readonly granted: boolean;
}

export type HostCommand = ScheduledLaunch | StartCommand | StopCommand | ClaimAnswer;

export function toCommandMessage(
  { type, ...body }: HostCommand,
  destination: Destination,
  to: Address,
  expiresAt: number,
) {
  return {
    destination,
    to,
    type,
    properties: { version: PROTOCOL_VERSION },
    body: toJsonBody(body),
    expiresAt,
  } satisfies Message;
}

/** Marks a scheduled launch that may already have been delivered. */
export function markAsResent(message: Message): Message {
  return { ...message, properties: { ...message.properties, resent: "true" } };
}

/** A name-based UUID (RFC 9562, version 5), so that every manager computes the same id when it resends a launch. */
export function computeExecutionId(name: string): string {
  const hex = createHash("sha1").update("b6f1c7a25d0e4c3f9a8e27d4c1f05b93", "hex").update(name).digest("hex");
  const variant = ((Number.parseInt(hex.charAt(16), 16) & 3) | 8).toString(16);
  return `${hex.slice(0, 8)}-${hex.slice(8, 12)}-5${hex.slice(13, 16)}-${variant}${hex.slice(17, 20)}-${hex.slice(20, 32)}`;
}

export const validateNonNegativeInteger = (value: unknown, field: string): number =>
  validateInteger(value, 0, 2 ** 52, [field]);

/** Checks the protocol version and returns the parsed JSON body. */
export function parseBody({ properties, body }: Content): Record<string, Untyped> {
  const version = properties?.version;
  if (version !== PROTOCOL_VERSION) {
    throw createInvalidMessageError(
      `The message property version must be "${PROTOCOL_VERSION}"; received ${JSON.stringify(version)}.`,
    );
  }
  let value: unknown;
  try {
    value = JSON.parse(body);
  } catch {
    // The SyntaxError quotes the body, which may contain secrets.
    throw createInvalidMessageError("The message body is not valid JSON.");
  }
  if (!isPlainObject(value)) throw createInvalidMessageError("The message body is not a JSON object.");
  return value;
}

/** Throws if `message` is not a valid command. */
export function parseCommand(message: Content): HostCommand {
  const body = parseBody(message);
  const types = [RUN_SCHEDULED, "start-asap-agent", "stop-asap-agent", "claim-answer"] as const;
  const type = validateEnum(message.type as HostCommand["type"], types, ["JMSType"]);
  const executionId = validateName(body.executionId, ["executionId"]);
  if (type === "claim-answer") {
    return {
      type,
      executionId,
      incarnation: validateNonNegativeInteger(body.incarnation, "incarnation"),
      granted: !!body.granted,
    };
  }
  const identity = { executionId, agentGroupName: validateName(body.agentGroupName, ["agentGroupName"]) };
  if (type === RUN_SCHEDULED) {
    return {
      type,
      runMode: "schedule",
      ...identity,
      agents: parseAgents(body.agents, ["agents"], "wire"),
      data: body.data,
    };
  }
  const command: AsapCommand = {
    runMode: "asap",
    ...identity,
    incarnation: validateNonNegativeInteger(body.incarnation, "incarnation"),
    token: validateNonNegativeInteger(body.token, "token"),
  };
  if (type === "stop-asap-agent") return { type, ...command };
  return {
    type,
    ...command,
    mode: validateEnum<LaunchMode>(body.mode, ["any", "many"], ["mode"]),
    sequence: validateNonNegativeInteger(body.sequence, "sequence"),
    agents: parseAgents(body.agents, ["agents"], "wire"),
  };
}
