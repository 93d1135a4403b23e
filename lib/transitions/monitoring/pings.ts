// Reports the runs of a job with `ping` to a dead-man service, through the outbox.
import type { FireRecord, JobRecord } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { OutboxChannel } from "../outbox.ts";

/** An old success must not make the service believe that the job has just run. */
const PING_EXPIRY_MS = 5 * 60_000;

export interface Ping {
  readonly job: string;
  /** With unresolved references. */
  readonly url: string;
  readonly signal: "start" | "success" | "fail";
}

export const pingChannel = new OutboxChannel<Ping>("pings");

/** `job` must have a `ping`. */
export function enqueuePing(changeSet: ChangeSet, fire: FireRecord, job: JobRecord, signal: Ping["signal"]): void {
  // Within one instant, ids order the start before the end.
  const id = `${fire.id}/${fire.attempt}/${signal === "start" ? "begin" : "end"}`;
  const ping = { job: job.id, url: job.definition.ping as string, signal };
  pingChannel.add(changeSet, id, ping, { partition: job.id, expiresAt: changeSet.now + PING_EXPIRY_MS });
}
