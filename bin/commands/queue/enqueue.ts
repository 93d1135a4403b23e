import { parseDuration } from "../../../lib/time/zone/duration.ts";
import { parseInstant } from "../../../lib/time/zone/instant.ts";
import { getHostTimeZone } from "../../../lib/time/zone/zone.ts";
import { printWarning } from "../../output/output.ts";
import { type SubmitOptions, submitFire } from "./submit.ts";

interface EnqueueOptions extends SubmitOptions {
  delay?: string;
  at?: string;
  priority?: number;
  key?: string;
  dependsOn?: string[];
}

export default function enqueueFire(name: string, options: EnqueueOptions): Promise<void> {
  const { priority, key, dependsOn } = options;
  const at = options.at === undefined ? undefined : parseInstant(options.at, getHostTimeZone(), ["--at"]);
  const delay = options.delay === undefined ? undefined : parseDuration(options.delay, ["--delay"]);
  const jobOptions = { ...options, job: true };
  return submitFire(name, jobOptions, {
    createFire: (scheduler, job, data) => scheduler.enqueue(job.key, data, { at, delay, priority, key, dependsOn }),
    describeFire({ fireId, isRunning }) {
      if (!isRunning) printWarning("No scheduler is running, so the fire waits for the next citrine run.");
      return fireId;
    },
  });
}
