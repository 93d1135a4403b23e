import { execFile, spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { promisify } from "node:util";
import { postgres } from "../postgres.ts";
import { createTempDirectory } from "../temp.ts";

const JARS = ["quartz2", "postgresql", "slf4j-nop"].map((name) => `/usr/share/java/${name}.jar`);

export const QUARTZ_JVM_ZONE = "America/New_York";

/** For `describeWithProgram`. */
export const quartz = {
  name: "PostgreSQL with a JDK, libquartz2-java and libpostgresql-jdbc-java",
  installed: postgres.installed && JARS.every((jar) => existsSync(jar)) && !spawnSync("javac", ["--version"]).error,
};

/** Runs QuartzTables.java on an empty database. Returns Quartz's next fire times, by trigger name. */
export async function writeQuartzTables(url: string): Promise<Record<string, number[]>> {
  const { host, pathname, username } = new URL(url);
  const directory = createTempDirectory();
  const classPath = [...JARS, directory].join(delimiter);
  const runProgram = promisify(execFile);
  // Quartz loads job classes by name, which fails for a source file that java compiles in memory.
  const source = join(import.meta.dirname, "QuartzTables.java");
  await runProgram("javac", [
    "-J-XX:TieredStopAtLevel=1",
    "-encoding",
    "UTF-8",
    "-cp",
    classPath,
    "-d",
    directory,
    source,
  ]);
  const { stdout } = await runProgram("java", [
    ...["-Xmx128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", `-Duser.timezone=${QUARTZ_JVM_ZONE}`],
    ...["-cp", classPath, "QuartzTables", `jdbc:postgresql://${host}${pathname}?user=${username}`],
  ]);
  const rows = stdout
    .trim()
    .split("\n")
    .map((line) => line.split(" "));
  return Object.fromEntries(rows.map(([name, ...times]) => [name, times.map(Number)]));
}
