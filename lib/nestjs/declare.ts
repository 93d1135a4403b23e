// Turns the decorated methods of an application's providers into handlers, jobs and triggers.
import type { DiscoveryService } from "@nestjs/core";
import { CitrineError } from "../common/errors.ts";
import type { Handler } from "../model/fire.ts";
import type { JobInput, TriggerInput } from "../model/input/inputs.ts";
import { toId } from "../model/keys.ts";
import type { Scheduler } from "../scheduler.ts";
import { getDecoratedMethods } from "./decorators.ts";

interface ClassDefinitions {
  readonly jobs: JobInput[];
  readonly triggers: TriggerInput[];
}

/** Each class is a source of its own, so an application never removes the jobs of another that shares the store. */
export async function declareDecoratedJobs(scheduler: Scheduler, discovery: DiscoveryService): Promise<void> {
  const definitionsByClass = new Map<string, ClassDefinitions>();
  const ownersByJob = new Map<string, { readonly prototype: object; readonly label: string }>();
  for (const wrapper of [...discovery.getProviders(), ...discovery.getControllers()]) {
    const { instance } = wrapper;
    if (typeof instance !== "object" || instance === null) continue;
    const prototype = Object.getPrototypeOf(instance);
    for (const [method, metadata] of getDecoratedMethods(instance)) {
      const className = prototype.constructor.name;
      const label = `${className}.${method}`;
      if (!wrapper.isDependencyTreeStatic() || wrapper.isTransient) {
        const message = `${label} is a job, but ${className} or a dependency of it is not a singleton. Move the method to a singleton provider.`;
        throw new CitrineError("INVALID_INPUT", message);
      }
      const job = { ...metadata.job, name: metadata.job.name ?? label };
      const id = toId(job);
      const owner = ownersByJob.get(id);
      // Several modules may provide one class.
      if (owner?.prototype === prototype && owner?.label === label) continue;
      if (owner) {
        const message = `${owner.label} and ${label} both handle the job "${id}". Give each its own name in @Job().`;
        throw new CitrineError("ALREADY_EXISTS", message);
      }
      ownersByJob.set(id, { prototype, label });
      scheduler.addHandler(id, ((fire) => instance[method](fire)) satisfies Handler);
      const { jobs, triggers } = definitionsByClass.getOrInsert(className, { jobs: [], triggers: [] });
      jobs.push({ ...job, handler: id });
      const { name, group } = job;
      for (const [index, schedule] of metadata.schedules.entries())
        triggers.push({ name: index === 0 ? name : `${name}#${index + 1}`, group, ...schedule, job: { name, group } });
    }
  }
  await scheduler.transaction(async (transaction) => {
    for (const [className, definitions] of definitionsByClass) {
      await transaction.apply(definitions, { source: `nestjs:${className}` }).catch((error) => {
        if (error instanceof CitrineError) error.message = `In the decorators of ${className}: ${error.message}`;
        throw error;
      });
    }
  });
}
