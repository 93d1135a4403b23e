import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect } from "chai";
import { StateAgent } from "../../lib/state-agent/index.ts";
import { captureRejection } from "../support/test-context.ts";

export const increment = (value: number) => value + 1;
export const append = <T>(list: T[], item: T) => [...list, item];
export const testError = new Error("test error");
export const throwTestError = (): never => {
  throw testError;
};

/** `action` blocks until `open` is called; `entered` resolves when it has started. */
export function createLatch() {
  const { promise: opened, resolve: open } = Promise.withResolvers<void>();
  const { promise: entered, resolve: enter } = Promise.withResolvers<void>();
  const action = async <T>(value: T) => {
    enter();
    await opened;
    return value;
  };
  return { open, entered, action };
}

/** Asserts that `callback` throws INVALID_ARGUMENT for `parameterName`, with `value` in the message. */
export function expectInvalidArgument(callback: () => unknown, parameterName: string, value = parameterName) {
  expect(callback)
    .to.throw(value)
    .that.deep.includes({ code: "INVALID_ARGUMENT", path: [parameterName] });
}

/** Returns a state agent that has failed with `testError`, with two increments still queued. */
export async function createFailedAgent(options = {}) {
  const agent = new StateAgent(0, options).send(throwTestError).send(increment).send(increment);
  await captureRejection(agent.settled());
  return agent;
}

/** Runs Node in the project root, and returns its stdout. */
export async function runNode(...args: string[]) {
  const cwd = fileURLToPath(new URL("../..", import.meta.url));
  return (await promisify(execFile)(process.execPath, args, { cwd, timeout: 50_000 })).stdout.trim();
}

/** Runs `body` in a subprocess with the state agent exports as `lib`, and returns the JSON that it prints. */
export async function runInSubprocess(body: string) {
  const source = `import * as lib from "./lib/state-agent/index.ts";
    const { StateAgent, shutdownAgents } = lib;
    const print = (value) => console.log(JSON.stringify(value));
    ${body}`;
  return JSON.parse(await runNode("--input-type=module", "--eval", source));
}
