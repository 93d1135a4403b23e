import { parseRetentionFields } from "./format.ts";
import type { RunLogLimits } from "./limits.ts";

/** A log counts as at least this large, which bounds the number of logs. */
export const MIN_LOG_BYTES = 16 * 1024;
/** A process prunes after writing this fraction of `maxSize`, and leaves as much free. */
export const PRUNE_FRACTION = 0.1;

/**
 * Returns the ids of the logs to delete: expired ones, then the oldest of whichever owner uses the most storage. So a
 * job that logs a lot does not displace the logs of other jobs.
 */
export function selectLogsToDelete(
  sizes: ReadonlyMap<string, number>,
  runningIds: ReadonlySet<string>,
  { maxAge, maxSize }: RunLogLimits,
  now: number,
): string[] {
  const newestFirst = [...sizes.keys()].map(parseRetentionFields).sort((a, b) => b.startedAt - a.startedAt);
  const selectedIds: string[] = [];
  const candidates: { id: string; bytes: number; ownerBytes: number }[] = [];
  const bytesByOwner = new Map<string, number>();
  let totalBytes = 0;
  for (const { id, startedAt, ownerHash } of newestFirst) {
    if (now - startedAt > maxAge && !runningIds.has(id)) {
      selectedIds.push(id);
      continue;
    }
    const bytes = Math.max(MIN_LOG_BYTES, sizes.get(id) as number);
    const ownerBytes = (bytesByOwner.get(ownerHash) ?? 0) + bytes;
    bytesByOwner.set(ownerHash, ownerBytes);
    totalBytes += bytes;
    if (!runningIds.has(id)) candidates.push({ id, bytes, ownerBytes });
  }
  // The sort is stable, so the older of two equal candidates comes first.
  for (const { id, bytes } of candidates.reverse().sort((a, b) => b.ownerBytes - a.ownerBytes)) {
    if (totalBytes <= Math.max(maxSize * (1 - PRUNE_FRACTION), Math.min(maxSize, MIN_LOG_BYTES))) break;
    selectedIds.push(id);
    totalBytes -= bytes;
  }
  return selectedIds;
}
