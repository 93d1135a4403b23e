import { runOnTarget } from "../../connection/target.ts";
import { EXIT_CODES } from "../../exit-codes.ts";
import type { TargetOptions } from "../../options.ts";

export default function resumeTarget(name: string, options: TargetOptions): Promise<void> {
  return runOnTarget(name, options, "write", async ({ kind, key, label }, { scheduler }) => {
    if (kind === "job") {
      await scheduler.resumeJob(key);
      return { fields: { resumed: true }, text: `Resumed ${label}.` };
    }
    const fields = await scheduler.resume(key);
    if (!fields.resumed) process.exitCode = EXIT_CODES.failed;
    return { fields, text: fields.resumed ? `Resumed ${label}. ${fields.message}` : fields.message };
  });
}
