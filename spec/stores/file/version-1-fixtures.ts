// State directories written by the last release that used format version 1.
import { globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { FakeDisk } from "./fake-disk.ts";
import { DIRECTORY } from "./support.ts";

/** Both ran the same schedule. In the killed one, the last commits are only in the journal. */
export const SCHEDULE_FIXTURES = ["state-v1-closed", "state-v1-killed"];
/** Has one record of each type, with every field set. */
export const EVERY_FIELD_FIXTURE = "state-v1";

export const getFixturePath = (name: string, file = "") => join(import.meta.dirname, "../../fixtures", name, file);

export const readFixtureJson = (name: string, file: string) =>
  JSON.parse(readFileSync(getFixturePath(name, file), "utf8"));

/** Returns a disk that has the fixture's files in `DIRECTORY`, all synced. */
export async function loadFixtureDisk(name: string, patterns = ["state.xml", "archive/*", "journal/*"]) {
  const disk = new FakeDisk();
  for (const file of globSync(patterns, { cwd: getFixturePath(name) })) {
    await disk.createDirectory(dirname(`${DIRECTORY}/${file}`));
    disk.replaceFile(`${DIRECTORY}/${file}`, readFileSync(getFixturePath(name, file)));
  }
  return disk.cloneAfterCrash("keep");
}
