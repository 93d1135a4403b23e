import { runOnTarget } from "../../connection/target.ts";
import type { TargetOptions } from "../../options.ts";

export default function pauseTarget(name: string, options: TargetOptions): Promise<void> {
  return runOnTarget(name, options, "write", async ({ kind, key, label }, { scheduler }) => {
    await (kind === "job" ? scheduler.pauseJob(key) : scheduler.pause(key));
    return {
      fields: { paused: true },
      text: `Paused ${label}. It stays paused across restarts, until citrine resume.`,
    };
  });
}
