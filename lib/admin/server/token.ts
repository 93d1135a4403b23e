import { hash, randomBytes, timingSafeEqual } from "node:crypto";
import { mkdir, readFile, rename, stat, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { CitrineError } from "../../common/errors.ts";

const GROUP_AND_OTHER_PERMISSIONS = 0o077;

/** Returns `CITRINE_TOKEN`, or else the token in `file`. Writes a new token if `file` has none or is not private. */
export async function dashboardToken(file: string): Promise<string> {
  const existingToken = process.env.CITRINE_TOKEN?.trim() || (await readPrivateFile(file));
  if (existingToken) return existingToken;
  const token = randomBytes(32).toString("base64url");
  const tempPath = `${file}.${randomBytes(4).toString("hex")}`;
  await mkdir(dirname(file), { recursive: true });
  await writeFile(tempPath, `${token}\n`, { mode: 0o600, flag: "wx" });
  await rename(tempPath, file);
  return token;
}

async function readPrivateFile(file: string): Promise<string | undefined> {
  try {
    // Windows has no such mode bits.
    const isExposed = (await stat(file)).mode & GROUP_AND_OTHER_PERMISSIONS && process.platform !== "win32";
    return isExposed ? undefined : (await readFile(file, "utf8")).trim();
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return undefined;
    throw error;
  }
}

const hashToken = (token: string): Buffer => hash("sha256", token, "buffer");

/** Returns a function that compares an Authorization header with `token` in constant time. */
export function createBearerVerifier(token: string): (authorization: string | undefined) => boolean {
  if (typeof token !== "string" || !/^[!-~]+$/.test(token)) {
    throw new CitrineError(
      "INVALID_ARGUMENT",
      "token must be a non-empty string of printable ASCII characters without spaces. Generate one with: openssl rand -hex 32",
      { path: ["token"] },
    );
  }
  const expected = hashToken(token);
  return (authorization = "") =>
    timingSafeEqual(hashToken(/^bearer +(\S+)$/i.exec(authorization)?.[1] ?? ""), expected);
}
