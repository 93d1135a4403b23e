import { getErrorMessage } from "../../common/errors.ts";
import { redactThrown } from "../../secrets/redact-value.ts";
import { Secrets } from "../../secrets/secrets.ts";
import { type AgentConfig, isMessageDriven, toSubscribeOptions } from "../agent.ts";
import type { ScheduledLaunch, StartCommand } from "../protocol.ts";
import { type AgentResult, truncateError } from "../report.ts";
import { type AttemptResult, runAttempt } from "./attempt.ts";
import { consumeMessages } from "./consume-messages.ts";
import type { AgentMessage, HostContext } from "./context.ts";

const MAX_IDLE_TIMEOUT_MS = 2000;

export interface RunOptions {
  readonly launch: ScheduledLaunch | StartCommand;
  /** Whether other hosts run the same launch, so that each needs its own durable subscription. */
  readonly isBroadcast: boolean;
  readonly signal: AbortSignal;
  /** Called for each message that a message-driven agent dead-letters. The agent continues. */
  readonly onMessageFailed?: (result: AgentResult) => void;
}

/** Returns an error message if the host lacks any of the `required` agents. */
export function describeMissingAgents(
  { agents, reporter }: HostContext,
  required: readonly AgentConfig[],
): string | undefined {
  const missingIds = required.filter(({ agentId }) => !agents.has(agentId)).map(({ agentId }) => `"${agentId}"`);
  if (missingIds.length === 0) return undefined;
  return `Host "${reporter.identity.host}" has no agent ${missingIds.join(" or ")}. Add it to the host's agents.`;
}

function resolveParameters({ parameters = {} }: AgentConfig, secrets: Secrets): Record<string, string> {
  return Object.fromEntries(
    Object.entries(parameters).map(([name, value]) => [name, secrets.resolve(value, `parameters.${name}`)]),
  );
}

/** A message-driven agent runs until its queue is empty or, in an ASAP launch, until `options.signal` aborts. */
export async function runAgent(context: HostContext, agent: AgentConfig, options: RunOptions): Promise<AgentResult> {
  const { broker, clock } = context;
  const { application, host } = context.reporter.identity;
  const { runMode, agentGroupName, executionId } = options.launch;
  const { agentId, maxExecutionTime: timeoutSeconds } = agent;
  const agentFunction = context.agents.get(agentId);
  if (!agentFunction)
    return { agentId, outcome: "failed", error: describeMissingAgents(context, [agent]), missing: true };
  const isAsap = runMode === "asap";
  const secrets = new Secrets();
  let parameters: Record<string, string>;
  try {
    parameters = resolveParameters(agent, secrets);
  } catch (error) {
    return { agentId, outcome: "failed", error: truncateError(getErrorMessage(error)) };
  }
  const callAgent = (signal: AbortSignal, message?: AgentMessage): unknown => {
    return Promise.try(agentFunction, {
      ...agent,
      parameters: { ...parameters },
      data: structuredClone(("data" in options.launch ? options.launch.data : undefined) ?? {}),
      signal,
      runMode,
      agentGroupName,
      executionId,
      application,
      host,
      message,
    }).catch((error) => {
      throw redactThrown(error, secrets);
    });
  };
  const attemptOptions = { clock, signal: options.signal, timeoutSeconds, waitAfterAbort: isAsap };
  if (!isMessageDriven(agent)) return { agentId, ...(await runAttempt(callAgent, attemptOptions)) };

  // The timeout applies to each message in an ASAP launch, and to the whole run in a scheduled one.
  const [messageTimeoutSeconds, runTimeoutSeconds] = isAsap ? [timeoutSeconds, 0] : [0, timeoutSeconds];
  const halfTimeoutMs = timeoutSeconds ? timeoutSeconds * 500 : Number.POSITIVE_INFINITY;
  const durableName = [
    application,
    agentGroupName,
    agent.configId ?? agentId,
    ...(options.isBroadcast ? [host] : []),
  ].join("|");
  let lastFailure: AttemptResult | undefined;
  const consume = (signal: AbortSignal): Promise<void> =>
    consumeMessages(toSubscribeOptions(agent.jmsQueueConfig, durableName), {
      broker,
      clock,
      signal,
      idleTimeoutMs: isAsap ? undefined : Math.min(MAX_IDLE_TIMEOUT_MS, halfTimeoutMs),
      handleMessage: (message) =>
        runAttempt((messageSignal) => callAgent(messageSignal, message), {
          ...attemptOptions,
          signal,
          timeoutSeconds: messageTimeoutSeconds,
        }),
      onDeadLetter(result) {
        lastFailure = result;
        options.onMessageFailed?.({ agentId, ...result });
      },
    });
  const result = await runAttempt(consume, { ...attemptOptions, timeoutSeconds: runTimeoutSeconds });
  return { agentId, ...(result.outcome === "succeeded" ? (lastFailure ?? result) : result) };
}
