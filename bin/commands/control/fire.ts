import { type SubmitOptions, submitFire } from "../queue/submit.ts";

export default function fireTarget(name: string, options: SubmitOptions): Promise<void> {
  return submitFire(name, options, {
    createFire: (scheduler, { kind, key }, data) =>
      kind === "job" ? scheduler.fireJob(key, { data }) : scheduler.fireNow(key, { data }),
    describeFire: ({ label, isRunning }) =>
      isRunning
        ? `Fired ${label}. Run citrine history to see the outcome, or citrine logs for the output.`
        : `Queued a run of ${label}. No scheduler is running, so it waits for the next citrine run.`,
  });
}
