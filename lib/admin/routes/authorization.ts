// A request may run existing jobs, but must not control which code runs.
import { CitrineError, type InputPath } from "../../common/errors.ts";
import { formatKey, type Key, toId } from "../../model/keys.ts";
import type { RecordView } from "../../store/store.ts";
import type { AnyScheduler } from "../dependencies.ts";

/** Citrine reserves this prefix for its own handlers, such as that of launches. */
const isInternalHandler = (handler: string | undefined): boolean => handler?.startsWith("citrine.") ?? false;

/** The data of a launch's fire could choose the agents that a host starts. */
export function assertAcceptsData(target: { handler: string | undefined } | undefined, path: InputPath = []): void {
  if (!isInternalHandler(target?.handler)) return;
  throw new CitrineError("FORBIDDEN", "The API and the command cannot pass data to a launch. Omit data.", {
    path: [...path, "data"],
  });
}

/** Reads each job once. `getPath` locates a fire in the request. */
export async function assertFiresAcceptData(
  scheduler: AnyScheduler,
  fires: readonly { job: Key; data?: unknown }[],
  getPath: (index: number) => InputPath = () => [],
): Promise<void> {
  const checkedIds = new Set<string>();
  for (const [index, { job, data }] of fires.entries()) {
    if (data === undefined) continue;
    const id = toId(job, "job");
    if (checkedIds.has(id)) continue;
    checkedIds.add(id);
    assertAcceptsData(await scheduler.getJob(job), getPath(index));
  }
}

/** Rejects a trigger for a launch, and one that would replace a trigger that the API could not have created. */
export function assertSchedulable(view: RecordView, triggers: readonly { job: Key; name?: string }[]): void {
  for (const jobId of new Set(triggers.map(({ job }) => toId(job, "job")))) {
    if (!isInternalHandler(view.get("jobs", jobId)?.definition.handler)) continue;
    throw new CitrineError(
      "FORBIDDEN",
      `The API cannot schedule job ${formatKey(jobId)} because it is a launch. Add the trigger where the launch is declared.`,
    );
  }
  for (const trigger of triggers) {
    if (trigger.name === undefined) continue;
    const id = toId(trigger as Key);
    const existing = view.get("triggers", id) ?? view.get("removed", id);
    if (!existing) continue;
    const { source, definition, handler } = existing;
    if (source === undefined && definition.job !== undefined && !isInternalHandler(handler)) continue;
    const owner = source === undefined ? "the application's code" : `source "${source}"`;
    throw new CitrineError(
      "FORBIDDEN",
      `The API cannot replace trigger ${formatKey(id)} because ${owner} declares it. Change it there, or use another name.`,
    );
  }
}
