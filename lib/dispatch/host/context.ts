import type { Broker } from "../../brokers/broker.ts";
import type { Logger } from "../../common/logger.ts";
import type { Untyped } from "../../extension.ts";
import type { Clock } from "../../time/clock/clock.ts";
import type { AgentConfig } from "../agent.ts";
import type { Reporter } from "./reporter.ts";

/** The argument of an agent: its settings from the launch, and the metadata of this run. */
export interface AgentRun extends AgentConfig {
  readonly parameters: Readonly<Record<string, string>>;
  /** The data of the launch and its trigger; an empty object if there is none. */
  readonly data: Untyped;
  /** Aborts at `maxExecutionTime`, on a stop, a lost lease or a shutdown. Its reason is a `CitrineError`. */
  readonly signal: AbortSignal;
  readonly runMode: "schedule" | "asap";
  readonly agentGroupName: string;
  /** The same on every host and for every copy of a launch, so it serves as an idempotency key. */
  readonly executionId: string;
  readonly application: string;
  /** This host's server name. */
  readonly host: string;
  /** For an agent with a `jmsQueueConfig`, the message to handle. */
  readonly message?: AgentMessage | undefined;
}

/** A message that a running agent receives. */
export interface AgentMessage {
  /** JMSType. */
  readonly type: string | undefined;
  readonly properties: Readonly<Record<string, string>>;
  readonly body: string;
  readonly redelivered: boolean;
}

/** Throwing or rejecting fails the run. */
export type Agent = (run: AgentRun) => unknown;

/** The dependencies that a host's components share. */
export interface HostContext {
  readonly broker: Broker;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly reporter: Reporter;
  readonly agents: ReadonlyMap<string, Agent>;
}
