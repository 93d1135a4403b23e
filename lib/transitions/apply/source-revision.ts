import type { ChangeSet } from "../../store/change-set.ts";
import type { RecordView } from "../../store/store.ts";

export function getSourceRevision(view: RecordView, source: string): number {
  return view.get("sources", source)?.revision ?? 0;
}

/** For a record whose source changes from `previous` to `source`, which may be the same. */
export function incrementSourceRevisions(
  changeSet: ChangeSet,
  source: string | undefined,
  previous: string | undefined,
): void {
  incrementSourceRevision(changeSet, source);
  if (previous !== source) incrementSourceRevision(changeSet, previous);
}

/** Invalidates any `PrecomputedDiff` of `source`. Call it when a job or trigger of that source changes, except by firing. */
export function incrementSourceRevision(changeSet: ChangeSet, source: string | undefined): void {
  if (source === undefined) return;
  changeSet.put("sources", { id: source, revision: getSourceRevision(changeSet, source) + 1 });
}
