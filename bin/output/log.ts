import { createRequire } from "node:module";
import { type DestinationStream, type Logger, pino } from "pino";
import { getErrorMessage } from "../../lib/common/errors.ts";
import { Secrets } from "../../lib/secrets/secrets.ts";
import { escapeLine, escapeMultiline, toJsonLine } from "./output.ts";

/** Logs human-readable lines on a terminal, and JSON lines otherwise. */
export function createLogger(level = "info"): Logger {
  // A closed log pipe must not stop the scheduler.
  process.stdout.removeAllListeners("error").on("error", () => {});
  return pino(
    {
      level,
      base: undefined,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
      hooks: { streamWrite: (line) => `${escapeLine(line.trimEnd())}\n` },
    },
    process.stdout.isTTY ? createTerminalStream() : process.stdout,
  );
}

function createTerminalStream(): DestinationStream {
  const { prettyFactory }: typeof import("pino-pretty") = createRequire(import.meta.url)("pino-pretty");
  const formatLine = prettyFactory({
    translateTime: "SYS:HH:MM:ss",
    hideObject: true,
    messageFormat: ({ level: _level, time: _time, pid: _pid, err: _err, msg, ...fields }, _key, _label, { colors }) => {
      const message = String(msg);
      // The message of a trigger's log line already contains its fields.
      const pairs = Object.entries(typeof fields.trigger === "object" ? {} : fields)
        .filter(([, value]) => typeof value !== "string" || !message.includes(value))
        .map(([name, value]) => ` ${name}=${formatFieldValue(value)}`);
      return escapeMultiline(message).replaceAll("\n", "\n    ") + colors.gray(pairs.join(""));
    },
  });
  return { write: (line) => process.stdout.write(formatLine(line)) };
}

const formatFieldValue = (value: unknown): string =>
  typeof value === "string" && /^[^\s"]+$/.test(value) ? escapeLine(value) : toJsonLine(value);

/** An error that a module raises outside its run has not been redacted by its handler. */
export const formatUncaughtError = (error: unknown): string => new Secrets().redact(getErrorMessage(error));

/** Logs unhandled rejections, so that one in a user module does not terminate every other job or agent. */
export function logUnhandledRejections(logger: Pick<Logger, "error">): void {
  process.on("unhandledRejection", (error) =>
    logger.error({ error: formatUncaughtError(error) }, "Unhandled rejection"),
  );
}
