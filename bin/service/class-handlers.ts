// Runs jobs that were imported from Quartz's database. They exist only in the store, with their class as the handler.
import type { Config } from "../../lib/config/config.ts";
import type { JobTemplate } from "../../lib/config/yaml/jobs.ts";
import type { Handler } from "../../lib/model/fire.ts";
import { type ParsedJob, parseJob } from "../../lib/model/input/definitions.ts";
import { toId, toKey } from "../../lib/model/keys.ts";
import type { JobRecord } from "../../lib/model/records.ts";
import type { Scheduler } from "../../lib/scheduler.ts";
import { assertConsistentJobs, declareJobs } from "../../lib/transitions/jobs/declare.ts";
import { paginate } from "../connection/pagination.ts";
import { overrideFire } from "./override-fire.ts";

/** Applies the policies of a class's template to each of its jobs, and then adds a handler for each class. */
export async function applyClassTemplates(
  scheduler: Scheduler,
  { classTemplates }: Config,
  builtInHandlers: Readonly<Record<string, Handler>>,
): Promise<void> {
  if (classTemplates.size === 0) return;
  for await (const page of paginate((page) => scheduler.listJobs(page))) {
    const ids = page
      .filter(({ handler }) => classTemplates.has(handler))
      .map(({ group, name }) => toId({ group, name }));
    await scheduler.runTransition((changeSet) => {
      const jobs = ids.flatMap((id) => {
        const job = changeSet.get("jobs", id);
        const template = job && job.source === undefined && classTemplates.get(job.definition.handler);
        return template ? mergePolicies(job, template) : [];
      });
      declareJobs(changeSet, jobs);
      assertConsistentJobs(changeSet, jobs, () => ["quartz", "classes"]);
    });
  }
  for (const [className, template] of classTemplates) {
    const handler = Object.hasOwn(builtInHandlers, template.handler) && builtInHandlers[template.handler];
    if (handler) scheduler.addHandler(className, bindTemplate(handler, template));
  }
}

/** The imported `overlap` and `recover` remain unless the template sets them. Its options are never stored. */
function mergePolicies({ id, definition: stored }: JobRecord, template: JobTemplate): ParsedJob {
  const { overlap, recover } = stored.policy ?? {};
  const { options: _options, data: _data, ...policies } = template;
  const { handler, description, durable, data } = stored;
  const { definition } = parseJob({ overlap, recover, description, ...policies, ...toKey(id), handler, durable });
  return { id, definition: data === undefined ? definition : { ...definition, data } };
}

function bindTemplate(handler: Handler, { options, data }: JobTemplate): Handler {
  const boundHandler: Handler = (fire) => {
    const overrides = { options, data: data === undefined ? fire.data : { ...Object(data), ...Object(fire.data) } };
    return handler(overrideFire(fire, overrides));
  };
  boundHandler.getProcessLimit = () => handler.getProcessLimit?.(options);
  boundHandler.getAbortDelayMs = () => handler.getAbortDelayMs?.(options) ?? 0;
  return boundHandler;
}
