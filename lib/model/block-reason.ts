/**
 * Why a due trigger or fire cannot start, with what `key` identifies:
 * - `trigger-paused`, `job-paused`, `group-paused`: the paused trigger, the paused job, or the `PauseRecord`.
 * - `handler-missing`, `job-missing`: the handler that no scheduler has, or the job that is not defined.
 * - `schedule-error`: nothing. Computing the fire times threw, as when Node.js does not know the time zone.
 * - `job-running`, `trigger-running`: the job, or the trigger without a job, whose running fires are at their limit.
 * - `concurrency-limit`, `rate-limit`: the limit's name or job, and the value of its `by` key.
 * - `crash-isolation`: nothing. Fires that were running during repeated crashes run one at a time.
 * - `dependency`: the fire itself, which waits for the fires in its `dependsOn`.
 */
export const BLOCK_KINDS = [
  "trigger-paused",
  "job-paused",
  "group-paused",
  "handler-missing",
  "job-missing",
  "schedule-error",
  "job-running",
  "trigger-running",
  "concurrency-limit",
  "rate-limit",
  "crash-isolation",
  "dependency",
] as const;

export type BlockKind = (typeof BLOCK_KINDS)[number];

export interface BlockReason {
  readonly kind: BlockKind;
  readonly key: string;
}

/** The string by which stores index blocked records, and the id of the reason's `UnblockRequest`. */
export function toBlockId({ kind, key }: BlockReason): string {
  return `${kind}:${key}`;
}

export function isSameBlockReason(a: BlockReason | undefined, b: BlockReason | undefined): boolean {
  return a?.kind === b?.kind && a?.key === b?.key;
}

const DESCRIPTIONS: Record<BlockKind, string> = {
  "trigger-paused": "paused trigger",
  "job-paused": "paused job",
  "group-paused": "paused groups",
  "handler-missing": "missing handler",
  "job-missing": "missing job",
  "schedule-error": "missing fire times",
  "job-running": "running job",
  "trigger-running": "running trigger",
  "concurrency-limit": "concurrency limit",
  "rate-limit": "rate limit",
  "crash-isolation": "crash isolation",
  dependency: "its dependencies",
};

/** A short phrase for people, such as "paused job backup". Nothing parses it. */
export function formatBlockReason({ kind, key }: BlockReason): string {
  // The key of a dependency block is the blocked fire's own id.
  return key === "" || kind === "dependency" ? DESCRIPTIONS[kind] : `${DESCRIPTIONS[kind]} ${key}`;
}
