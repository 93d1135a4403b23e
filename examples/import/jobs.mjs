import { createReadStream } from "node:fs";
import { appendFile, rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { defineJob } from "citrine-scheduler";
import * as z from "zod";

/** Imports the lines in one byte range of the file. */
export const importPart = defineJob({
  name: "import-part",
  schema: z.object({ directory: z.string(), index: z.int(), start: z.int(), end: z.int() }),
  retry: 3,
  async run({ data: { directory, index, start, end }, runStep, sleep }) {
    const amounts = await runStep("parse", async () => {
      const lines = await text(createReadStream(join(directory, "orders.csv"), { start, end: end - 1 }));
      return lines
        .trimEnd()
        .split("\n")
        .map((line) => Number(line.split(",")[1]));
    });
    // A step can be interrupted, so its effect is idempotent: it replaces a file atomically.
    await runStep("store", async () => {
      const file = join(directory, `part-${index}.json`);
      await writeFile(`${file}.${process.pid}`, JSON.stringify(amounts));
      await sleep("100ms"); // As long as a database might take.
      await rename(`${file}.${process.pid}`, file);
    });
    return { rowCount: amounts.length, total: amounts.reduce((sum, amount) => sum + amount, 0) };
  },
});

export const finishImport = defineJob({
  name: "finish-import",
  async run({ data, dependencies, runStep }) {
    const sum = (field) => dependencies.reduce((total, { result }) => total + result[field], 0);
    const summary = `Imported ${sum("rowCount")} rows in ${dependencies.length} parts, with a total of ${sum("total")}`;
    await runStep("report", () => appendFile(join(data.directory, "report.txt"), `${summary}\n`));
    return summary;
  },
});
