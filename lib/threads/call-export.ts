// Runs on a worker thread.
import { callExportedFunction } from "../common/module-export.ts";
import type { ResolvedExport } from "./protocol.ts";

export async function callExport({ url, name }: ResolvedExport, args: unknown[]): Promise<unknown> {
  const exports: Record<string, unknown> = await import(url).catch((error) => {
    // A resolution error names the importer, whose data: URL contains the thread's entire source.
    const importer = ` imported from ${import.meta.url}`;
    if (error instanceof Error && error.message.includes(importer))
      Object.assign(error, { stack: error.stack?.replace(importer, ""), message: error.message.replace(importer, "") });
    throw error;
  });
  return callExportedFunction(exports, name, url, args);
}
