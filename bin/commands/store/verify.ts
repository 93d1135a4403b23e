import type { ResolvedStore } from "../../../lib/config/connections.ts";
import { exportState, verifyFolder } from "../../../stores/index.ts";
import { formatStoreName, locateStore, requireStore, withScheduler } from "../../connection/store.ts";
import { EXIT_CODES } from "../../exit-codes.ts";
import type { StoreOptions } from "../../options.ts";
import { printLines, printText, toJsonLine, withProgress } from "../../output/output.ts";
import { Table } from "../../output/table.ts";

export default async function verifyStore(options: StoreOptions): Promise<void> {
  const location = requireStore(await locateStore(options));
  const { ok, files } = await withProgress(`Checking ${formatStoreName(location)}`, () =>
    location.kind === "file" ? verifyFolder(location.directory) : readAllRecords(location),
  );
  if (!ok) process.exitCode = EXIT_CODES.corrupt;
  if (options.json) return printLines(files.map(toJsonLine));
  const rows = files.map(({ file, ok, detail }) => [
    file === "." ? "(directory)" : file,
    ok ? "ok" : "damaged",
    detail,
  ]);
  await printLines(new Table(["PART", "STATE", "DETAIL"], "STATE").formatLines(rows));
  await printText(
    ok ? "\nThe store is intact." : "\nThe store is damaged. Run citrine repair to see what can be recovered.",
  );
}

/** A database verifies its own checksums on the pages that it reads. */
function readAllRecords(location: ResolvedStore) {
  return withScheduler(location, { readOnly: true }, async ({ store }) => {
    let byteCount = 0;
    for await (const chunk of exportState(store)) byteCount += chunk.length;
    return {
      ok: true,
      files: [{ file: "database", ok: true, detail: `Every record was read: ${byteCount} bytes as XML` }],
    };
  });
}
