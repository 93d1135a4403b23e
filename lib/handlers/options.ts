// Schemas of the built-in handlers' `options`. The descriptions appear in the config's JSON Schema.
import { z } from "zod";
import { CitrineError } from "../common/errors.ts";

const nulFreeString = z.string().regex(/^[^\0]*$/, "must not contain a NUL character");
const nonBlankString = nulFreeString.regex(/\S/, "must not be empty");
const httpToken = z.string().regex(/^[\w!#$%&'*+.^`|~-]+$/, "must be an HTTP token: letters, digits and hyphens");

export const HEADER_VALUE_PATTERN = /^[\t\x20-\x7e\x80-\xff]*$/;
export const HEADER_VALUE_RULE = "must contain only printable Latin-1 characters; percent-encode others";
const headerValue = z.string().regex(HEADER_VALUE_PATTERN, HEADER_VALUE_RULE);

export const commandOptions = z.strictObject({
  command: z
    .union([nonBlankString, z.array(nulFreeString).min(1, "must name a program")])
    .describe("A shell command, or an array of a program and its arguments, which runs without a shell."),
  cwd: nonBlankString.optional().describe("The working directory."),
  env: z
    .record(z.string().regex(/^[^=\0]+$/, "must be an environment variable name"), nulFreeString)
    .optional()
    .describe("Variables to add to the scheduler's environment."),
  stdin: z.string().optional().describe("A string to write to its standard input."),
  shell: nonBlankString.optional().describe("The shell for a shell command: /bin/sh by default."),
  user: nonBlankString
    .optional()
    .describe("The user to run as. Another user requires that the scheduler runs as root."),
  killAfter: z
    .union([z.string(), z.number()])
    .optional()
    .describe("The time from SIGTERM to SIGKILL when a run is aborted: 10s by default."),
});

export const httpOptions = z
  .strictObject({
    url: z
      .string()
      .regex(/^([hH][tT][tT][pP][sS]?:\/\/\S|\$\{)/, "must begin with http:// or https://")
      .describe("The URL to request."),
    method: httpToken.optional().describe("GET by default, or POST if there is a body."),
    headers: z.record(httpToken, headerValue).optional().describe("Request headers."),
    body: z.json().optional().describe("A string is sent unchanged, and any other value as JSON."),
    sendData: z.boolean().optional().describe("Sends the fire's data as a JSON body, in place of body."),
    timeout: z
      .union([z.string(), z.number()])
      .optional()
      .describe("The timeout for the request and the whole response: 5m by default."),
  })
  .refine(({ body, sendData }) => !sendData || body === undefined, {
    path: ["sendData"],
    message: "cannot be combined with body",
  });

export const moduleOptions = z.strictObject({
  path: nonBlankString.describe("The JavaScript file that exports the handler."),
  export: nonBlankString.optional().describe("The name of the export: default by default."),
  worker: z.boolean().optional().describe("Runs it on a worker thread, which a timeout terminates."),
});

/** The `options` of a job that runs a command. */
export type CommandOptions = z.infer<typeof commandOptions>;
/** The `options` of a job that sends an HTTP request. */
export type HttpOptions = z.infer<typeof httpOptions>;
/** The `options` of a job that calls a module's export. */
export type ModuleOptions = z.infer<typeof moduleOptions>;

/** Validates a job's `options` at run time, because those of a job added in code are stored unvalidated. */
export function parseOptions<T>(schema: z.ZodType<T>, options: unknown): T {
  const { data, error } = schema.safeParse(options);
  if (!error) return data;
  const issues = error.issues.map(({ path, message }) => `${["options", ...path].join(".")}: ${message}`);
  throw new CitrineError("INVALID_OPTIONS", `Invalid job options. ${issues.join("; ")}.`);
}
