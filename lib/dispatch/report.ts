// The reports that hosts send to managers. docs/protocol.md specifies the wire format.

import { type Content, type Message, toJsonBody } from "../brokers/broker.ts";
import { createInvalidMessageError } from "../brokers/validation.ts";
import { validateEnum, validateInteger } from "../common/validation.ts";
import { type Outcome, type Untyped, validateName } from "../extension.ts";
import { validateAddressName } from "./launch.ts";
import { PROTOCOL_VERSION, parseBody, TO_MANAGERS, validateNonNegativeInteger } from "./protocol.ts";

export const DEFAULT_LEASE_MS = 15_000;
export const MIN_LEASE_MS = 500;
export const MAX_LEASE_MS = 3_600_000;
const MAX_ERROR_LENGTH = 2000;
const MAX_INSTANT_MS = Date.parse("9999-12-31T00:00:00Z");

/** Identifies one process of a host. `incarnation` increases with each restart. */
export interface HostIdentity {
  readonly application: string;
  readonly host: string;
  readonly incarnation: number;
}

export interface Heartbeat {
  readonly type: "host-on" | "host-heartbeat";
  /** After this many milliseconds without a heartbeat, the host's ASAP-ANY agents have stopped. */
  readonly lease: number;
  readonly load: number;
  readonly running: readonly RunningLaunch[];
  readonly draining: boolean;
}

/** An ASAP launch, with the token of the last command that the host executed for it. */
export interface RunningLaunch {
  readonly agentGroupName: string;
  readonly token: number;
}

export type RunOutcome = Exclude<Outcome, "skipped">;

export interface AgentResult {
  readonly agentId: string;
  readonly outcome: RunOutcome;
  readonly error?: string | undefined;
  /** The host has no such agent. */
  readonly missing?: true | undefined;
}

export interface RunResult {
  readonly type: "agent-result";
  readonly runMode: "schedule" | "asap";
  readonly agentGroupName: string;
  readonly executionId: string;
  readonly startedAt: number;
  readonly duration: number;
  readonly agents: readonly AgentResult[];
}

export type ReportPayload =
  | Heartbeat
  | RunResult
  | { readonly type: "host-off" }
  | ({ readonly type: "asap-started" | "asap-stopped" } & RunningLaunch)
  /** With `claim`, the host waits for a `ClaimAnswer` before it runs the launch. */
  | { readonly type: "scheduled-started"; readonly executionId: string; readonly claim: boolean }
  | { readonly type: "message-rejected"; readonly reason: string };

export type Report<Payload extends ReportPayload = ReportPayload> = Payload &
  HostIdentity & { readonly sequence: number };

const REPORT_TYPES = [
  "host-on",
  "host-heartbeat",
  "host-off",
  "asap-started",
  "asap-stopped",
  "scheduled-started",
  "agent-result",
  "message-rejected",
] as const;

export function toReportMessage({ type, application, ...body }: Report, expiresAt?: number): Message {
  const properties = { version: PROTOCOL_VERSION, application };
  return { destination: TO_MANAGERS, type, properties, body: toJsonBody(body), expiresAt };
}

/** Returns a string that is short enough for history and has no lone surrogates, which brokers and stores reject. */
export const truncateError = (text: unknown): string => String(text).slice(0, MAX_ERROR_LENGTH).toWellFormed();

/** Throws if `message` is not a valid report. */
export function parseReport(message: Content): Report {
  const body = parseBody(message);
  return {
    ...parsePayload(validateEnum(message.type as ReportPayload["type"], REPORT_TYPES, ["JMSType"]), body),
    application: validateAddressName(message.properties?.application, ["application"]),
    host: validateAddressName(body.host, ["host"]),
    incarnation: validateNonNegativeInteger(body.incarnation, "incarnation"),
    sequence: validateNonNegativeInteger(body.sequence, "sequence"),
  };
}

function parsePayload(type: ReportPayload["type"], body: Untyped): ReportPayload {
  switch (type) {
    case "host-on":
    case "host-heartbeat":
      return {
        type,
        lease: validateInteger(body.lease ?? DEFAULT_LEASE_MS, MIN_LEASE_MS, MAX_LEASE_MS, ["lease"]),
        load: validateNonNegativeInteger(body.load ?? 0, "load"),
        running: validateArray(body.running ?? [], "running").map(parseRunningLaunch),
        draining: body.draining === true,
      };
    case "host-off":
      return { type };
    case "asap-started":
    case "asap-stopped":
      return { type, ...parseRunningLaunch(body) };
    case "scheduled-started":
      return { type, executionId: validateName(body.executionId, ["executionId"]), claim: body.claim === true };
    case "agent-result":
      return {
        type,
        runMode: validateEnum<RunResult["runMode"]>(body.runMode, ["schedule", "asap"], ["runMode"]),
        agentGroupName: validateName(body.agentGroupName, ["agentGroupName"]),
        executionId: validateName(body.executionId, ["executionId"]),
        startedAt: validateInteger(body.startedAt, 0, MAX_INSTANT_MS, ["startedAt"]),
        duration: validateNonNegativeInteger(body.duration, "duration"),
        agents: validateArray(body.agents, "agents").map(parseAgentResult),
      };
    case "message-rejected":
      return { type, reason: truncateError(body.reason) };
  }
}

function validateArray(value: unknown, field: string): Untyped[] {
  if (!Array.isArray(value))
    throw createInvalidMessageError(`${field} must be an array; received a value of type ${typeof value}.`);
  return value;
}

function parseRunningLaunch(launch: Untyped): RunningLaunch {
  return {
    agentGroupName: validateName(launch?.agentGroupName, ["agentGroupName"]),
    token: validateNonNegativeInteger(launch.token, "token"),
  };
}

function parseAgentResult(agent: Untyped): AgentResult {
  return {
    agentId: validateName(agent?.agentId, ["agentId"]),
    outcome: validateEnum<RunOutcome>(agent.outcome, ["succeeded", "failed", "timed-out", "interrupted"], ["outcome"]),
    error: agent.error == null ? undefined : truncateError(agent.error),
    ...(agent.missing === true && { missing: true }),
  };
}
