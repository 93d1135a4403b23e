import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { CitrineError, getErrorMessage } from "../../lib/common/errors.ts";
import type { AgentHostOptions } from "../../lib/dispatch/host/host.ts";

export async function loadAgents(file: string): Promise<AgentHostOptions["agents"]> {
  const module = await import(pathToFileURL(resolve(file)).href).catch((cause) => {
    throw new CitrineError("INVALID_INPUT", `Cannot load the agents module ${file}: ${getErrorMessage(cause)}`, {
      cause,
    });
  });
  if (typeof module.default === "object" && module.default !== null) return module.default;
  throw new CitrineError(
    "INVALID_INPUT",
    `${file} must have a default export that maps each agentId to a function, such as { async Report(run) {} }.`,
  );
}
