type LogMethod = (fields: Record<string, unknown>, message: string) => void;

/** The part of pino's interface that Citrine uses. */
export interface Logger {
  debug: LogMethod;
  info: LogMethod;
  warn: LogMethod;
  error: LogMethod;
}

const ignore: LogMethod = () => {};

export const silentLogger: Logger = { debug: ignore, info: ignore, warn: ignore, error: ignore };

const writeToStandardError: LogMethod = (fields, message) => {
  const details = JSON.stringify(fields, (_, value) => (Error.isError(value) ? value.message : value));
  // Unlike process.stderr.write, the console ignores a closed stream.
  console.error("citrine: %s %s", message, details);
};

export const standardErrorLogger: Logger = { ...silentLogger, warn: writeToStandardError, error: writeToStandardError };
