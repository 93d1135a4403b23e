import { assertTrigger, formatKeyArguments, runOnTarget } from "../../connection/target.ts";
import type { TargetOptions } from "../../options.ts";

export default function removeTrigger(name: string, options: TargetOptions): Promise<void> {
  return runOnTarget(name, options, "write", async (target, { scheduler }) => {
    assertTrigger(target);
    const { key, label, explanation } = target;
    const removed = !explanation.trigger.removedAt;
    if (removed) await scheduler.unschedule(key);
    const text = removed
      ? `Removed ${label}. It stays removed until its definition changes, or until citrine restore ${formatKeyArguments(key)}.`
      : `${label} is already ${explanation.trigger.state === "finished" ? "finished" : "removed"}.`;
    return { fields: { removed }, text };
  });
}
