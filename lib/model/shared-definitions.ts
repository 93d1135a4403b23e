// Many triggers have equal schedules, or equal definitions. Sharing one object saves a third of their memory, and the
// file store writes it once for a whole series of them.
import type { Mutable } from "../common/types.ts";
import type { TriggerDefinition } from "./records.ts";

const MAX_CACHED_DEFINITIONS = 5000;

function hasSameFields<T extends object>(a: T, b: T): boolean {
  for (const field in a) if (a[field] !== b[field]) return false;
  for (const field in b) if (!(field in a)) return false;
  return true;
}

/** Returns `candidate` if it equals `definition`. Otherwise returns `definition`, which it may modify. */
function reuseIfEqual(definition: Mutable<TriggerDefinition>, candidate?: TriggerDefinition): TriggerDefinition {
  if (!candidate || !hasSameFields(definition.schedule, candidate.schedule)) return definition;
  definition.schedule = candidate.schedule;
  return hasSameFields(definition, candidate) ? candidate : definition;
}

let previous: TriggerDefinition | undefined;

/** Compares a newly parsed definition only with that of the previous call, which costs almost nothing. */
export function shareDefinition(definition: TriggerDefinition): TriggerDefinition {
  previous = reuseIfEqual(definition, previous);
  return previous;
}

/** For loading a store. The returned function compares a new definition with the last one that had the same cron schedule. */
export function createDefinitionInterner(): (definition: TriggerDefinition) => TriggerDefinition {
  const zones = new Map<string, { name: string; byCron: Map<string, TriggerDefinition> }>();
  const createZone = (name: string) => ({ name, byCron: new Map() });
  return (definition) => {
    const schedule: { cron?: string; timeZone: string } = definition.schedule;
    const { name, byCron } = zones.getOrInsertComputed(schedule.timeZone, createZone);
    schedule.timeZone = name;
    // With this many distinct expressions, a lookup would rarely succeed.
    if (byCron.size >= MAX_CACHED_DEFINITIONS) return definition;
    const { cron = "" } = schedule;
    const interned = reuseIfEqual(definition, byCron.get(cron));
    if (interned === definition) byCron.set(cron, definition);
    return interned;
  };
}
