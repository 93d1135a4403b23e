// Derives the schemas of a schedule, as a request sends it and as a response contains it, from `SCHEDULE_FIELDS`.
import { z } from "zod";
import { type FieldDefinition, SCHEDULE_FIELDS, type ScheduleField } from "../../time/schedule/fields.ts";
import type { Schedule } from "../../time/schedule/schedule.ts";
import { instant, stringOrNumber } from "./input-schemas.ts";

type Direction = "input" | "result";

function createShape(fields: Readonly<Record<string, FieldDefinition>>, direction: Direction) {
  return Object.fromEntries(
    Object.entries(fields).map(([name, field]) => {
      const valueSchema = createValueSchema(field, direction);
      const schema = field.required ? valueSchema : valueSchema.optional();
      return [name, schema.describe([field.description, valueSchema.description].join(" ").trim())];
    }),
  );
}

/** An input schema checks only the type. The engine validates the value, and accepts other spellings of a choice. */
function createValueSchema(field: FieldDefinition, direction: Direction): z.ZodType {
  const isInput = direction === "input";
  switch (field.type) {
    case "string":
      return z.string();
    case "strings":
      return z.array(z.string());
    case "integer":
      return z.int();
    case "boolean":
      return z.boolean();
    case "duration":
      return (isInput ? stringOrNumber : z.number()).describe("A number is in milliseconds.");
    case "instant":
      return isInput ? instant : z.number().describe("In epoch milliseconds.");
    case "enum":
      return isInput ? z.string().describe(`One of ${field.choices.join(", ")}.`) : z.enum(field.choices);
    case "object":
      return z.strictObject(createShape(field.fields, direction));
  }
}

export const scheduleInputShape = createShape(SCHEDULE_FIELDS, "input") as Record<
  ScheduleField,
  z.ZodOptional<z.ZodType>
>;

export const scheduleResult = z
  .strictObject(createShape(SCHEDULE_FIELDS, "result"))
  .meta({ id: "Schedule" }) as unknown as z.ZodType<Schedule>;
