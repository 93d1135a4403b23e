import { hash } from "node:crypto";
import { cloneFire } from "../../model/clone.ts";
import type { JsonText } from "../../model/json.ts";
import type { FireRecord } from "../../model/records.ts";
import type { StepRecord } from "../../model/workflow-records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { isSameAttempt } from "../fires/complete.ts";

export interface StepWrite {
  /** As it was claimed. */
  readonly fire: FireRecord;
  readonly name: string;
  readonly result?: JsonText | undefined;
  readonly sleepMs?: number | undefined;
}

/** A longer name is hashed, to bound the size of ids. */
const MAX_PLAIN_NAME_LENGTH = 40;

/** Returns undefined, and stores nothing, if the attempt no longer owns the fire. */
export function saveStep(changeSet: ChangeSet, { fire, name, result, sleepMs }: StepWrite): StepRecord | undefined {
  const stored = changeSet.get("fires", fire.id);
  if (!stored || !isSameAttempt(stored, fire)) return undefined;
  // A stored step is progress, so the crashes before it no longer make the fire a suspect.
  if (!stored.workflow?.hasSteps || stored.crashCount) {
    changeSet.put(
      "fires",
      cloneFire(stored, { workflow: { ...stored.workflow, hasSteps: true }, crashCount: undefined }),
    );
  }
  const id = `${fire.id}#${name.length > MAX_PLAIN_NAME_LENGTH ? hash("sha256", name, "base64url") : name}`;
  const step = { id, fire: fire.id, name, result, wakeAt: sleepMs === undefined ? undefined : changeSet.now + sleepMs };
  changeSet.put("steps", step);
  return step;
}
