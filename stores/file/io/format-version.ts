import { CitrineError } from "../../../lib/common/errors.ts";

/** Written to every snapshot and journal segment. `../version-1.ts` reads the earlier format. */
export const FORMAT_VERSION = 2;

export function assertSupportedVersion(path: string, version: number): void {
  if (version <= FORMAT_VERSION) return;
  throw new CitrineError(
    "STORE_TOO_NEW",
    `${path} has format version ${version}, and this release of Citrine reads up to version ${FORMAT_VERSION}. Upgrade Citrine. Nothing was changed.`,
  );
}
