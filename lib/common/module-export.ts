import { CitrineError } from "./errors.ts";

/** Calls the function `name` of a module's `exports`. `location` identifies the module in the error. */
export function callExportedFunction(
  exports: Record<string, unknown>,
  name: string,
  location: string,
  args: unknown[],
): unknown {
  const target = exports[name];
  if (typeof target === "function") return target.apply(exports, args);
  const exportNames = Object.keys(exports).join(", ") || "nothing";
  throw new CitrineError(
    "INVALID_OPTIONS",
    `${location} exports no function named "${name}". It exports ${exportNames}.`,
  );
}
