import { readFileSync } from "node:fs";
import { expect } from "chai";
import { routes } from "../../lib/admin/routes/index.ts";
import type { Untyped } from "../../lib/model/fire.ts";
import { createAdminClient, runCleanups, startScheduler } from "./fixture.ts";

describe("the OpenAPI document", () => {
  let document: Untyped;
  before(async () => {
    document = await (await createAdminClient(await startScheduler()).send("/api/openapi.json")).json();
  });
  after(runCleanups);

  it("has every route, with a unique operationId", () => {
    const described = Object.entries(document.paths).flatMap(([path, methods]) =>
      Object.entries(methods).map(([method, { operationId }]) => [operationId, `${method.toUpperCase()} ${path}`]),
    );
    expect([...new Map(described).values()]).to.have.members(Object.keys(routes));
  });

  it("references exactly the schemas that it defines", () => {
    const references = new Set(JSON.stringify(document).match(/(?<="\$ref":")[^"]+/g));
    const defined = Object.keys(document.components.schemas).map((name) => `#/components/schemas/${name}`);
    expect([...references]).to.have.members(defined);
  });

  it("has the types of parameters and bodies", () => {
    const { get, post } = document.paths["/api/triggers"];
    const findParameter = (route, name) => route.parameters.find((parameter) => parameter.name === name);
    expect(findParameter(get, "limit")).to.include({ in: "query", required: false });
    expect(findParameter(get, "limit").schema).to.include({ type: "integer", default: 100 });
    expect(findParameter(get, "removed").schema).to.deep.equal({ type: "boolean" });
    expect(findParameter(document.paths["/api/history"].get, "outcomes").schema.items.enum).to.include("failed");
    const { required, properties } = post.requestBody.content["application/json"].schema;
    expect(required).to.deep.equal(["job"]);
    expect(properties).to.include.keys("cron", "every", "at").and.not.have.any.keys("handler", "options");
  });

  it("matches the table of routes in docs/api.md", () => {
    const markdown = readFileSync(new URL("../../docs/api.md", import.meta.url), "utf8");
    const listed = [...markdown.matchAll(/^\| `((?:GET|POST) [^|]+)` \|/gm)].flatMap(([, cell]) => {
      const [route, ...siblings] = cell.split("`, `");
      return [route, ...siblings.map((sibling) => route.replace(/\w+$/, sibling))];
    });
    expect(listed).to.have.members(Object.keys(routes));
  });
});
