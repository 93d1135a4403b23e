import { pluralize } from "../../../lib/common/format.ts";
import { assertTrigger, runOnTarget } from "../../connection/target.ts";
import type { TargetOptions } from "../../options.ts";

export default function interruptTrigger(name: string, options: TargetOptions): Promise<void> {
  return runOnTarget(name, options, "write", async (target, { scheduler }) => {
    assertTrigger(target);
    const count = await scheduler.interrupt(target.key);
    const text =
      count === 0
        ? `${target.label} is not running.`
        : `Requested the abort of ${pluralize(count, "run")} of ${target.label}.`;
    return { fields: { count }, text };
  });
}
