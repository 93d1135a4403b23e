import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { expect } from "chai";

describe("the reminders example", () => {
  it("passes its own tests", () => {
    const tests = fileURLToPath(new URL("../../examples/reminders/shop.test.mjs", import.meta.url));
    expect(String(execFileSync(process.execPath, ["--test-reporter=tap", tests]))).to.include("# pass 3");
  });
});
