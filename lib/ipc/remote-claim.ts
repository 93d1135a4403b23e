// `completeAndClaim` as a named call. Its request contains lookups into the worker's slots, so the worker sends the
// results that it expects to be needed. If the claim needs another, the owner writes nothing and returns that lookup.
import { DeltaEncoder, type DeltaItem, decodeDeltas } from "../common/delta.ts";
import type { JsonText } from "../model/json.ts";
import type { FireRecord } from "../model/records.ts";
import type { ChangeSet } from "../store/change-set.ts";
import type { StoreView } from "../store/store.ts";
import { hasValidLease } from "../transitions/cluster/lease.ts";
import { type ClaimRequest, type ClaimResult, completeAndClaim } from "../transitions/fires/claim.ts";
import type { ClaimedFire, SlotPool } from "../transitions/fires/claim-batch.ts";
import type { AttemptResult } from "../transitions/fires/complete.ts";
import { type ShareUsage, toShareKey } from "../transitions/fires/fair-share.ts";
import type { PrefetchBudget } from "../transitions/fires/prefetch.ts";

/** How many of the lookups that the owner requested are resolved in advance in later claims. */
const MAX_REMEMBERED_LOOKUPS = 100;
const ZERO_USAGE: ShareUsage = { runningCount: 0, lastStartSequence: 0 };

interface SlotLookup {
  readonly handler: string;
  readonly job: string | undefined;
  readonly options?: JsonText | undefined;
}

interface LookupResult extends SlotLookup {
  /** If set, `pools` is valid only while the job has these `options`. */
  readonly usesOptions: boolean;
  readonly usage: ShareUsage;
  readonly prefetchBudget: PrefetchBudget | undefined;
  readonly pools: readonly SlotPool[];
}

/** Omits every function, so that `runRemoteClaim` does not compile until it supplies a new one. */
type ClaimData = {
  [Field in keyof ClaimRequest as ClaimRequest[Field] extends CallableFunction ? never : Field]: ClaimRequest[Field];
};

interface RemoteClaimRequest extends Omit<ClaimData, "handlers" | "results"> {
  readonly results: EncodedItems;
  readonly handlers: readonly string[];
  readonly lookupResults: readonly LookupResult[];
}

/** Parallel arrays for items that each have a `fire`. */
interface EncodedItems {
  readonly items: DeltaItem[];
  readonly fires: DeltaItem[];
}

interface EncodedClaimResult extends Omit<ClaimResult, "claimed" | "prefetched"> {
  readonly claimed: EncodedItems;
  readonly prefetched: EncodedItems;
}

type RemoteClaimResult = EncodedClaimResult | { readonly missingLookups: readonly SlotLookup[] };

/** Thrown by a named transition to discard its writes and still return a result. */
export class AbortedCall {
  readonly result: unknown;

  constructor(result: unknown) {
    this.result = result;
  }
}

const toLookupKey = (handler: string, job: string | undefined): string => `${handler}\n${job ?? ""}`;

/** The worker's side. */
export class RemoteClaimer {
  #rememberedLookups: readonly SlotLookup[] = [];

  async claim(request: ClaimRequest, commit: (args: unknown) => Promise<unknown>): Promise<ClaimResult> {
    // JSON omits the functions.
    const encoded = {
      ...request,
      handlers: [...request.handlers],
      results: encodeItems(request.results.map(copyResult)),
    };
    for (let lookups = this.#rememberedLookups; ;) {
      const lookupResults = resolveLookups(request, [...request.queues, ...lookups]);
      const result = (await commit({
        ...encoded,
        lookupResults,
      } satisfies RemoteClaimRequest)) as RemoteClaimResult;
      if (!("missingLookups" in result))
        return { ...result, claimed: decodeClaimed(result.claimed), prefetched: decodeClaimed(result.prefetched) };
      lookups = [...lookups, ...result.missingLookups];
      this.#rememberedLookups = lookups.slice(-MAX_REMEMBERED_LOOKUPS);
    }
  }
}

/** Of two lookups for the same job, the later one counts. */
function resolveLookups(
  { getUsage, getPrefetchBudget, getSlotPools }: ClaimRequest,
  lookups: readonly SlotLookup[],
): LookupResult[] {
  const poolIds = new Map<unknown, number>();
  const distinct = new Map(lookups.map((lookup) => [toLookupKey(lookup.handler, lookup.job), lookup]));
  return Array.from(distinct.values(), ({ handler, job, options }) => {
    let usesOptions = false;
    const getOptions = (): JsonText | undefined => {
      usesOptions = true;
      return options;
    };
    const pools = getSlotPools(handler, job, getOptions).map(({ id, available }) => ({
      id: poolIds.getOrInsert(id, poolIds.size),
      // JSON cannot represent Infinity.
      available: Math.min(available, Number.MAX_SAFE_INTEGER),
    }));
    const shareKey = toShareKey(job, handler);
    const [usage, prefetchBudget] = [getUsage(shareKey), getPrefetchBudget(shareKey)];
    return { handler, job, options: usesOptions ? options : undefined, usesOptions, usage, prefetchBudget, pools };
  });
}

/** A result is usually a whole `Attempt`. The owner reads the fire from the store, and needs only what identifies it. */
function copyResult(result: AttemptResult): AttemptResult {
  const { id, node, attempt, startedAt } = result.fire;
  return {
    fire: { id, node, attempt, startedAt } as FireRecord,
    outcome: result.outcome,
    startDelayMs: result.startDelayMs,
    duration: result.duration,
    error: result.error,
    preemption: result.preemption,
    retryAfterMs: result.retryAfterMs,
    reason: result.reason,
    message: result.message,
    postponeMs: result.postponeMs,
    wakeAt: result.wakeAt,
    traceParent: result.traceParent,
    saved: result.saved,
    detail: result.detail,
    progress: result.progress,
    resultJson: result.resultJson,
    resultProblem: result.resultProblem,
  } satisfies Record<keyof AttemptResult, unknown>;
}

const FIRE_SUBSTITUTION = { field: "fire", token: 0 };

function encodeItems(items: readonly { readonly fire: FireRecord }[]): EncodedItems {
  const [itemEncoder, fireEncoder] = [new DeltaEncoder(), new DeltaEncoder()];
  return {
    items: items.map((item) => itemEncoder.encode(item, FIRE_SUBSTITUTION)),
    fires: items.map(({ fire }) => fireEncoder.encode(fire)),
  };
}

function decodeItems<T extends { readonly fire: FireRecord }>(encoded: EncodedItems): T[] {
  const items = decodeDeltas<{ fire: FireRecord | undefined }>(encoded.items);
  const fires = decodeDeltas<FireRecord>(encoded.fires);
  for (const [index, item] of items.entries()) item.fire = fires[index];
  return items as T[];
}

/** No JSON text is empty, so this can replace data that equals `fire.data`, which is then sent only once. */
const FIRE_DATA_PLACEHOLDER = "";

function encodeClaimed(claimed: readonly ClaimedFire[]): EncodedItems {
  return encodeItems(
    claimed.map((item) => (item.data === item.fire.data ? { ...item, data: FIRE_DATA_PLACEHOLDER } : item)),
  );
}

function decodeClaimed(encoded: EncodedItems): ClaimedFire[] {
  const claimed = decodeItems<Omit<ClaimedFire, "data"> & { data: JsonText | undefined }>(encoded);
  for (const item of claimed) if (item.data === FIRE_DATA_PLACEHOLDER) item.data = item.fire.data;
  return claimed;
}

/** The owner's side. */
export function runRemoteClaim(changeSet: ChangeSet, view: StoreView, request: RemoteClaimRequest): EncodedClaimResult {
  const lookupResultsByShare = Map.groupBy(request.lookupResults, ({ handler, job }) => toShareKey(job, handler));
  const missingLookups = new Map<string, SlotLookup>();
  const result = completeAndClaim(changeSet, view, {
    ...request,
    handlers: new Set(request.handlers),
    results: decodeItems(request.results),
    canClaim: (current) => hasValidLease(current, request.node),
    getUsage: (shareKey) => lookupResultsByShare.get(shareKey)?.[0]?.usage ?? ZERO_USAGE,
    getPrefetchBudget: (shareKey) => lookupResultsByShare.get(shareKey)?.[0]?.prefetchBudget,
    getSlotPools(handler, job, getOptions) {
      const lookupResult = lookupResultsByShare
        .get(toShareKey(job, handler))
        ?.find((other) => other.handler === handler);
      if (lookupResult && (!lookupResult.usesOptions || lookupResult.options === getOptions()))
        return lookupResult.pools;
      missingLookups.set(toLookupKey(handler, job), { handler, job, options: getOptions() });
      return [];
    },
  });
  if (missingLookups.size > 0)
    throw new AbortedCall({ missingLookups: [...missingLookups.values()] } satisfies RemoteClaimResult);
  return { ...result, claimed: encodeClaimed(result.claimed), prefetched: encodeClaimed(result.prefetched) };
}

/**
 * A receipt omits the claimed fires, whose data would be journaled a second time. `canClaim: false` makes the worker
 * renew its lease, which returns them to their queues.
 */
export function toClaimReceipt(result: EncodedClaimResult): EncodedClaimResult {
  return { ...result, claimed: encodeItems([]), prefetched: encodeItems([]), canClaim: false };
}
