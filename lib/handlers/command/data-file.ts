// Passes data that is too large for an environment variable.
import { randomUUID } from "node:crypto";
import { chmod, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { CitrineError, getErrorMessage } from "../../common/errors.ts";

/** Linux limits one variable to 128 KiB, including its name and a terminating NUL. */
export const MAX_DATA_VARIABLE_BYTES = 128 * 1024 - "CITRINE_DATA=\0".length;

export interface DataFile extends AsyncDisposable {
  readonly path: string;
}

export async function createDataFile(json: string): Promise<DataFile> {
  // A container with a read-only root usually has a writable /dev/shm.
  return writeDataFile(tmpdir(), json).catch((cause) =>
    writeDataFile("/dev/shm", json).catch(() => {
      throw new CitrineError(
        "COMMAND_FAILED",
        `The fire's data exceeds 128 KiB, and could not be written to ${tmpdir()}: ${getErrorMessage(cause)}. Set TMPDIR to a writable directory.`,
        { cause },
      );
    }),
  );
}

async function writeDataFile(parentDirectory: string, json: string): Promise<DataFile> {
  const directory = await mkdtemp(join(parentDirectory, "citrine-data-"));
  const removeDirectory = (): Promise<void> => rm(directory, { recursive: true, force: true }).catch(() => {});
  const path = join(directory, `${randomUUID()}.json`);
  try {
    await writeFile(path, json);
    // The command may run as another user. The directory cannot be listed, so only a holder of the path can read it.
    await chmod(path, 0o444);
    await chmod(directory, 0o711);
  } catch (error) {
    await removeDirectory();
    throw error;
  }
  return { path, [Symbol.asyncDispose]: removeDirectory };
}
