// Regenerates citrine.schema.json: npm run schema
import { writeFileSync } from "node:fs";
import { buildConfigJsonSchema } from "../../lib/config/yaml/json-schema.ts";

writeFileSync(new URL("../../citrine.schema.json", import.meta.url), JSON.stringify(buildConfigJsonSchema()));
