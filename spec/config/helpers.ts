import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "chai";
import type { Config } from "../../lib/config/config.ts";
import { loadConfig } from "../../lib/config/load.ts";
import { fireTimes } from "../../lib/time/schedule/occurrences.ts";
import { createTempDirectory } from "../support/temp.ts";

/** File contents by relative path. A string alone is the content of citrine.yaml. */
type Files = string | Record<string, string | Buffer>;
type Loader = (file: string) => Promise<unknown>;

export const getFixturePath = (name: string) => join(import.meta.dirname, "../fixtures/quartz-files", name);

/** Writes `files` to a new directory, and returns the path of the first. */
export function writeFiles(files: Files) {
  const entries = Object.entries(typeof files === "string" ? { "citrine.yaml": files } : files);
  const directory = createTempDirectory();
  for (const [name, content] of entries) {
    mkdirSync(dirname(join(directory, name)), { recursive: true });
    writeFileSync(join(directory, name), content);
  }
  return join(directory, entries[0][0]);
}

export const loadFiles = (files: Files) => loadConfig(writeFiles(files));

/** Asserts that `load` rejects with INVALID_CONFIG, and returns the message with relative paths. */
export async function captureConfigError(files: Files, load: Loader = loadConfig) {
  const file = writeFiles(files);
  const error = await load(file).then(
    () => expect.fail(`Expected ${file} to be rejected.`),
    (thrown) => thrown,
  );
  expect(error.code, error.stack).to.equal("INVALID_CONFIG");
  return error.message.replaceAll(`${dirname(file)}/`, "");
}

/** Asserts that `message` starts with `location` ("file", "file:line" or "file:line:column") and names each value. */
export function expectDiagnostic(message: string, location: string, values: readonly string[]) {
  const prefix = new RegExp(`^${RegExp.escape(location)}(:\\d+)*: `);
  expect(message).to.match(prefix);
  for (const value of values) expect(message.replace(prefix, "")).to.contain(value);
}

/** Asserts the number, order, location and values of `messages`. Each expectation is `[location, ...values]`. */
export function expectDiagnostics(messages: readonly string[], expected: readonly string[][]) {
  expect(messages).to.have.length(expected.length);
  for (const [index, [location, ...values]] of expected.entries()) expectDiagnostic(messages[index], location, values);
}

/** Asserts that one of `messages` is at `location` and names each value. */
export function expectSomeDiagnostic(messages: readonly string[], location: string, values: readonly string[]) {
  const match = messages.find((message) => values.every((value) => message.includes(value)));
  expectDiagnostic(match ?? expect.fail(`No message names ${values}:\n${messages.join("\n")}`), location, values);
}

/** Returns the warnings with paths relative to `file`. */
export const getWarnings = ({ file, warnings }: Pick<Config, "file" | "warnings">) =>
  warnings.map((warning) => warning.replaceAll(`${dirname(file)}/`, ""));

export const getByName = <T extends { name?: string }>(items: readonly T[], name: string) =>
  items.find((item) => item.name === name) ?? expect.fail(`No item is named "${name}".`);

/** Returns a trigger's fire times in UTC, as "2030-01-31 16:30", with seconds only if they are not zero. */
export function listFireTimes({ definitions, timeZone }: Config, name: string, count: number, after?: string) {
  const trigger = getByName(definitions.triggers, name);
  const calendar = definitions.calendars[trigger.calendar];
  return fireTimes({ timeZone, ...trigger }, { count, after, calendar }).map((time) =>
    time
      .toISOString()
      .replace("T", " ")
      .replace(/(:00)?\.000Z$/, ""),
  );
}

export async function withHostTimeZone<T>(timeZone: string, callback: () => Promise<T>) {
  const original = process.env.TZ;
  process.env.TZ = timeZone;
  try {
    return await callback();
  } finally {
    if (original === undefined) delete process.env.TZ;
    else process.env.TZ = original;
  }
}
