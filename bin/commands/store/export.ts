import { exportState } from "../../../stores/index.ts";
import { locateStore, requireStore, withScheduler } from "../../connection/store.ts";
import type { StoreOptions } from "../../options.ts";
import { escapeMultiline, withProgress, writeStdout } from "../../output/output.ts";

export default async function exportStore(options: StoreOptions): Promise<void> {
  await withScheduler(requireStore(await locateStore(options)), { readOnly: true }, async ({ store }) => {
    if (process.stdout.isTTY) {
      for await (const chunk of exportState(store)) await writeStdout(escapeMultiline(String(chunk)));
      return;
    }
    await withProgress("Exporting", async () => {
      for await (const chunk of exportState(store)) await writeStdout(chunk);
    });
  });
}
