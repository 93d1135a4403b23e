import { execFileSync, spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createTempDirectory } from "./temp.ts";

export const openSsl = { name: "openssl", installed: spawnSync("openssl", ["version"]).status === 0 };

/** Returns a self-signed certificate and its key. `name` is a subjectAltName such as IP:127.0.0.1 or DNS:host. */
export function createCertificate(name: string) {
  const cwd = createTempDirectory();
  const command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=spec";
  execFileSync("openssl", [...command.split(" "), "-addext", `subjectAltName=${name}`], { cwd, stdio: "ignore" });
  return { cert: readFileSync(join(cwd, "cert"), "utf8"), key: readFileSync(join(cwd, "key"), "utf8") };
}
