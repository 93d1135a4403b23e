import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { moduleHandler } from "../../lib/handlers/module.ts";
import { createTempDirectory } from "../support/temp.ts";
import { captureRejection } from "../support/test-context.ts";
import { createFakeFire } from "./fake-fire.ts";

describe("a module job", () => {
  const path = join(createTempDirectory(), "jobs #1.mjs");
  writeFileSync(
    path,
    `import { isMainThread } from "node:worker_threads";
     export default (fire) => fire.note({ isMainThread, data: fire.data });
     export const double = (fire) => fire.data * 2;`,
  );

  for (const worker of [false, true]) {
    it(`calls the default export on ${worker ? "a worker" : "the main"} thread`, async () => {
      const fire = createFakeFire({ path, worker }, { data: { path: "elsewhere" } });
      await moduleHandler(fire);
      expect(fire.detail).to.deep.equal({ isMainThread: !worker, data: { path: "elsewhere" } });
    });
  }

  it("calls a named export", async () => {
    expect(await moduleHandler(createFakeFire({ path, export: "double" }, { data: 21 }))).to.equal(42);
  });

  it("lists the exports when the one named is missing", async () => {
    const error = await captureRejection(moduleHandler(createFakeFire({ path, export: "triple" })));
    expect(error.code).to.equal("INVALID_OPTIONS");
    expect(error.message).to.contain('"triple"').and.contain("default, double");
  });
});
