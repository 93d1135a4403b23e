import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { expect } from "chai";

describe("the import example", () => {
  it("imports every row and finishes once, while its workers are killed", () => {
    const main = fileURLToPath(new URL("../../examples/import/main.mjs", import.meta.url));
    const output = execFileSync(process.execPath, [main], { encoding: "utf8", stdio: "pipe", timeout: 55_000 });
    expect(output).to.equal("Imported 10000 rows in 100 parts, with a total of 45000\n");
  });
});
