import { reloadOverSocket } from "../../../lib/admin/client.ts";
import { CitrineError } from "../../../lib/common/errors.ts";
import { connectToOwner } from "../../connection/connection.ts";
import { getSocketPath, locateStore, requireStore } from "../../connection/store.ts";
import type { StoreOptions } from "../../options.ts";
import { printResult, printWarning, withProgress } from "../../output/output.ts";

export default async function reloadConfig(options: StoreOptions): Promise<void> {
  const location = requireStore(await locateStore(options));
  if (location.kind !== "file") {
    throw new CitrineError(
      "INVALID_ARGUMENT",
      "A scheduler on PostgreSQL has no control socket. To reload its config, send SIGHUP to each node.",
    );
  }
  if (!(await connectToOwner(location, "write"))) {
    throw new CitrineError(
      "NOT_RUNNING",
      `No scheduler is running on ${location.directory}. Start it with citrine run.`,
    );
  }
  const result = await withProgress("Reloading", () => reloadOverSocket(getSocketPath(location.directory)));
  for (const warning of result.warnings) printWarning(warning);
  await printResult(options, result, result.message);
}
