/** Counts imported triggers. One without a next fire time is stored as removed. */
export function countImportedTriggers(triggers: readonly { removed?: unknown; nextFireTime?: unknown }[]) {
  const removed = triggers.filter((trigger) => trigger.removed || trigger.nextFireTime === undefined).length;
  return { active: triggers.length - removed, removed };
}
