// Keeps secrets out of what a user's module stores or logs through its fire.
import type { Fire } from "../model/fire.ts";
import { redactThrown, redactValue } from "../secrets/redact-value.ts";
import { Secrets } from "../secrets/secrets.ts";

const STORING_METHODS = new Set<string | symbol>(["save", "setProgress", "note", "postpone", "skip"]);

/** Calls `handler`, and redacts its result, its error and what it passes to the methods of `fire`. */
export async function runRedacted<T>(fire: Fire, handler: (fire: Fire) => T): Promise<Awaited<T>> {
  const secrets = new Secrets();
  const redactingFire = new Proxy(fire, {
    get(target, property) {
      const member = Reflect.get(target, property);
      if (property === "runStep")
        return (name: string, run: () => unknown) => member(name, async () => redactValue(await run(), secrets));
      if (!STORING_METHODS.has(property)) return member;
      // The first argument of postpone and skip is a duration or a reason, which must stay valid.
      const firstIndex = property === "postpone" || property === "skip" ? 1 : 0;
      return (...args: unknown[]) =>
        member(
          ...args.map((argument, index) =>
            index < firstIndex ? argument : redactValue(property === "note" ? toJson(argument) : argument, secrets),
          ),
        );
    },
  });
  let result: Awaited<T>;
  try {
    result = await handler(redactingFire);
  } catch (thrown) {
    throw redactThrown(thrown, secrets);
  }
  if (typeof result !== "string" && typeof result !== "object") return result;
  await secrets.recordEnvironmentInBatch();
  try {
    return redactValue(result, secrets);
  } catch {
    // A getter of the result threw. The scheduler cannot store it either, and reports that to `waitForResult`.
    return result;
  }
}

/** `note` accepts any value that `JSON.stringify` does, such as a URL, whose text appears only after conversion. */
const toJson = (detail: unknown): unknown => JSON.parse(JSON.stringify({ ...(detail as object) }));
