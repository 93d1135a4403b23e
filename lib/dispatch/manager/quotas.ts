export interface HostLoad {
  /** How many of the launches being distributed are assigned to the host. */
  readonly assignedCount: number;
  /** How many launches of all pools are assigned to the host. */
  readonly totalCount: number;
}

/**
 * Returns how many of `launchCount` launches each host should run. Quotas differ by at most one. The larger ones go to
 * hosts that already exceed the smaller quota, which minimizes moves, and then to those with the fewest other launches.
 */
export function computeQuotas<H extends HostLoad>(launchCount: number, hosts: readonly H[]): Map<H, number> {
  const minQuota = Math.floor(launchCount / hosts.length);
  const exceedsMinQuota = (host: H): number => Number(host.assignedCount > minQuota);
  const countOtherLaunches = (host: H): number => host.totalCount - host.assignedCount;
  const ranked = hosts.toSorted(
    (a, b) => exceedsMinQuota(b) - exceedsMinQuota(a) || countOtherLaunches(a) - countOtherLaunches(b),
  );
  return new Map(ranked.map((host, rank) => [host, minQuota + (rank < launchCount % hosts.length ? 1 : 0)]));
}
