// A busy store has tens of thousands of completed fires, which differ in little but their ids. One element for each
// would dominate the time to close and open the store, so they are then written in batches.
import type { FinishedFireRecord } from "../../../../lib/model/records.ts";
import { decodeBatch, encodeBatches } from "../record-batches.ts";
import { type Attributes, decodeAttribute } from "./attributes.ts";
import { type Codec, string } from "./codecs.ts";
import { ELEMENTS } from "./elements.ts";

export const FIRE_BATCH_TAG = "completedFireBatch";
export const MIN_BATCHED_FIRES = 1000;

/** Checks the fields that the store's indexes read. */
function isFinishedFire(fire: Partial<FinishedFireRecord> | null): boolean {
  return typeof fire?.id === "string" && typeof fire.purgeAt === "number";
}

const fireBatch: Pick<Codec<FinishedFireRecord[]>, "decode"> = {
  decode(raw) {
    const fires = decodeBatch(JSON.parse(string.decode(raw))) as unknown as FinishedFireRecord[];
    if (!fires.every(isFinishedFire)) throw new Error("must contain only fires that have an id and a purgeAt");
    return fires;
  },
};

export function* serializeFireBatches(fires: readonly FinishedFireRecord[]): Generator<string> {
  const { section } = ELEMENTS.completedFires;
  yield `  <${section}>\n`;
  for (const batch of encodeBatches(fires)) {
    yield `    <${FIRE_BATCH_TAG} fires=${string.encode(JSON.stringify(batch))}/>\n`;
  }
  yield `  </${section}>\n`;
}

export const decodeFireBatch = (attributes: Attributes): FinishedFireRecord[] =>
  decodeAttribute(attributes, "fires", fireBatch);
