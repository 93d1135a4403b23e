/** The location of an error in the caller's input, such as `["triggers", 2, "cron"]`. */
export type InputPath = readonly (string | number)[];

/** Every error that Citrine throws deliberately. Programs test `code`; the message states the cause and the remedy. */
export class CitrineError extends Error {
  override readonly name: string = "CitrineError";
  readonly code: string;
  readonly path: InputPath | undefined;

  constructor(code: string, message: string, details: { path?: InputPath; cause?: unknown } = {}) {
    super(message, details.cause === undefined ? undefined : { cause: details.cause });
    this.code = code;
    this.path = details.path;
  }
}

/** Returns the message of any thrown value. Never throws, even for a value that has no string form. */
export function getErrorMessage(thrown: unknown): string {
  try {
    if (thrown instanceof AggregateError && !thrown.message) return thrown.errors.map(getErrorMessage).join("; ");
    return String(thrown instanceof Error ? thrown.message || thrown.name : thrown);
  } catch {
    return "a value that cannot be converted to a string";
  }
}
