import { z } from "zod";
import { VERSION } from "../../common/version.ts";
import { routes } from "../routes/index.ts";
import { errorBody } from "../routes/result-schemas.ts";
import type { Route } from "../routes/route.ts";

type JsonSchema = z.core.JSONSchema.BaseSchema;

/** Returns the OpenAPI 3.1 document of all routes. */
export function buildOpenApiDocument(): object {
  const schemas: Record<string, unknown> = {};
  const toJsonSchema = (schema: z.ZodType, io: "input" | "output"): JsonSchema => {
    // Zod keeps named schemas under $defs, and OpenAPI under components.
    const serialized = JSON.stringify(z.toJSONSchema(z.object({ schema }), { io, override: removeRedundantKeywords }));
    const { $defs, properties } = JSON.parse(serialized.replaceAll('"#/$defs/', '"#/components/schemas/'));
    Object.assign(schemas, $defs);
    return properties.schema;
  };
  const toJsonContent = (schema: z.ZodType, io: "input" | "output" = "output") => ({
    "application/json": { schema: toJsonSchema(schema, io) },
  });

  const paths: Record<string, Record<string, object>> = {};
  for (const [routeName, { operationId, summary, input, result }] of Object.entries<Route>(routes)) {
    const [method, path] = routeName.split(" ") as [string, string];
    paths[path] ??= {};
    paths[path][method.toLowerCase()] = {
      operationId,
      summary,
      ...(method === "GET"
        ? { parameters: toQueryParameters(toJsonSchema(input, "input")) }
        : { requestBody: { required: true, content: toJsonContent(input, "input") } }),
      responses: {
        200: { description: "Success", content: toJsonContent(result) },
        default: { description: "Error", content: toJsonContent(errorBody) },
      },
    };
  }
  return {
    openapi: "3.1.0",
    info: { title: "Citrine", version: VERSION },
    // Relative to this document, so that it is correct under any base path.
    servers: [{ url: "../.." }],
    security: [{ token: [] }],
    paths,
    components: { schemas, securitySchemes: { token: { type: "http", scheme: "bearer" } } },
  };
}

function toQueryParameters({ properties = {}, required = [] }: JsonSchema): object[] {
  return Object.entries(properties).map(([name, property]) => {
    const { description, ...schema } = property as JsonSchema;
    return { name, in: "query", required: required.includes(name), description, schema };
  });
}

function removeRedundantKeywords({ jsonSchema }: { jsonSchema: JsonSchema }): void {
  if (jsonSchema.format) delete jsonSchema.pattern;
  if (jsonSchema.minimum === Number.MIN_SAFE_INTEGER) delete jsonSchema.minimum;
  if (jsonSchema.maximum === Number.MAX_SAFE_INTEGER) delete jsonSchema.maximum;
}
