// Compares a large schedule with the store before `apply`'s transaction, so that the transaction is short.
import { forEachYielding } from "../common/iteration.ts";
import { isJobUnchanged, isTriggerUnchanged } from "../model/input/definition-diff.ts";
import type { ParsedDefinitions } from "../model/input/definitions.ts";
import type { QueryStore, Transactor } from "../store/store.ts";
import type { PrecomputedDiff } from "../transitions/apply/apply.ts";
import { getSourceRevision } from "../transitions/apply/source-revision.ts";

/** Fewer definitions than this are compared inside the transaction in a millisecond or two. */
const MIN_DEFINITION_COUNT = 2000;

/** Compares the stored jobs, or the stored triggers, with the declared ones. */
class TableDiff<D extends { readonly id: string }> {
  readonly undeclaredIds = new Set<string>();
  readonly #declared: readonly D[];
  readonly #indexById = new Map<string, number>();
  readonly #isUnchanged: Uint8Array;

  constructor(declared: readonly D[]) {
    this.#declared = declared;
    this.#isUnchanged = new Uint8Array(declared.length);
  }

  buildIndex(): Promise<void> {
    return forEachYielding(this.#declared, ({ id }) => this.#indexById.set(id, this.#indexById.size));
  }

  compare<R extends { readonly id: string }>(stored: R, isUnchanged: (stored: R, declared: D) => boolean): void {
    const index = this.#indexById.get(stored.id);
    if (index === undefined) this.undeclaredIds.add(stored.id);
    else if (isUnchanged(stored, this.#declared[index] as D)) this.#isUnchanged[index] = 1;
  }

  getChanged(): D[] {
    return this.#declared.filter((_, index) => !this.#isUnchanged[index]);
  }
}

/** Returns undefined for a small schedule. */
export async function precomputeDiff(
  store: Transactor & QueryStore,
  definitions: ParsedDefinitions,
  source: string,
): Promise<PrecomputedDiff | undefined> {
  if (definitions.jobs.length + definitions.triggers.length < MIN_DEFINITION_COUNT) return undefined;
  const [jobs, triggers] = [new TableDiff(definitions.jobs), new TableDiff(definitions.triggers)];
  await jobs.buildIndex();
  await triggers.buildIndex();
  const revision = await store.read((view) => getSourceRevision(view, source));
  await store.scanIndex("jobsBySource", source, (job) => jobs.compare(job, isJobUnchanged));
  // Active triggers come first, so one that finishes during the scan is seen in at least one table.
  for (const index of ["triggersBySource", "removedBySource"] as const) {
    await store.scanIndex(index, source, (trigger) => triggers.compare(trigger, isTriggerUnchanged));
  }
  return {
    revision,
    changed: { calendars: definitions.calendars, jobs: jobs.getChanged(), triggers: triggers.getChanged() },
    droppedJobs: [...jobs.undeclaredIds],
    droppedTriggers: [...triggers.undeclaredIds],
  };
}
