import { z } from "zod";
import { configSchema } from "./schema.ts";

/** Returns the config's JSON Schema, for editors. `npm run schema` writes it to `citrine.schema.json`. */
export function buildConfigJsonSchema(): object {
  const schema = z.toJSONSchema(configSchema, {
    target: "draft-7",
    override({ jsonSchema, path }) {
      // The loader accepts an unquoted 8080 or true as a string, but an editor sees a number or a boolean.
      const isFreeFormString = jsonSchema.type === "string" && !jsonSchema.enum && path.at(-1) !== "propertyNames";
      if (isFreeFormString) Object.assign(jsonSchema, { type: ["string", "number", "boolean"] });
    },
  });
  return { title: "Citrine config", ...schema, patternProperties: { "^(x-|\\$schema$)": {} } };
}
