import { assertTrigger, runOnTarget } from "../../connection/target.ts";
import type { TargetOptions } from "../../options.ts";
import { LocalTimeFormatter } from "../../output/format.ts";

export default function restoreTrigger(name: string, options: TargetOptions): Promise<void> {
  return runOnTarget(name, options, "write", async (target, { scheduler }) => {
    assertTrigger(target);
    const { nextFireTime } = await scheduler.restore(target.key);
    const next = nextFireTime
      ? `Its next fire time is ${new LocalTimeFormatter().formatLong(nextFireTime)}.`
      : "It has no future fire time.";
    const summary = target.explanation.trigger.removedAt
      ? `Restored ${target.label}`
      : `${target.label} is already active`;
    return { fields: { nextFireTime }, text: `${summary}. ${next}` };
  });
}
