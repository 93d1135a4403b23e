// Each list is indexed by Quartz's misfire instruction constant plus 1, because the constants start at -1.

/** Also for calendar interval and daily interval triggers. */
export const CRON_MISFIRES = ["ignore", "smart", "fire-once-now", "do-nothing"];
export const SIMPLE_MISFIRES = [
  ...["ignore", "smart", "fire-now", "now-with-existing-count", "now-with-remaining-count"],
  ...["next-with-remaining-count", "next-with-existing-count"],
];
