// Method decorators, in the legacy form that Nest uses. They only record metadata, which `declare.ts` reads.
import type { JobInput } from "../model/input/inputs.ts";
import type { ScheduleInput } from "../time/schedule/schedule.ts";

/** A job's fields. `name` defaults to `Class.method`. */
export type JobSettings = Partial<Omit<JobInput, "handler">>;

/** A trigger's fields. `name` defaults to the job's, followed by `#2`, `#3` and so on for its further schedules. */
export type ScheduleSettings = ScheduleInput & {
  name?: string;
  description?: string;
  calendar?: string;
  priority?: number;
  data?: unknown;
};

export interface MethodMetadata {
  job: JobSettings;
  readonly schedules: ScheduleSettings[];
}

/** Keyed by prototype and then by method name, so that another decorator may replace the method's function. */
const metadataByPrototype = new WeakMap<object, Map<string, MethodMetadata>>();

function createDecorator(update: (metadata: MethodMetadata) => void): MethodDecorator {
  return (prototype, method) => {
    const methods = metadataByPrototype.getOrInsert(prototype, new Map());
    update(methods.getOrInsert(String(method), { job: {}, schedules: [] }));
  };
}

/** Makes a provider's method the handler of a job. The method receives the `Fire`. */
export function Job(settings: string | JobSettings = {}): MethodDecorator {
  return createDecorator((metadata) => {
    metadata.job = typeof settings === "string" ? { name: settings } : settings;
  });
}

/** Fires the method's job on a schedule, or on a cron expression. It may be repeated, and implies `@Job()`. */
export function Schedule(settings: string | ScheduleSettings): MethodDecorator {
  // Decorators are applied from the bottom up.
  return createDecorator(({ schedules }) =>
    schedules.unshift(typeof settings === "string" ? { cron: settings } : settings),
  );
}

/** Includes inherited methods. A subclass's decorators replace those of its parent. */
export function getDecoratedMethods(instance: object): Map<string, MethodMetadata> {
  const prototype = Object.getPrototypeOf(instance);
  if (prototype === null) return new Map();
  return new Map([...getDecoratedMethods(prototype), ...(metadataByPrototype.get(prototype) ?? [])]);
}
