import { hash, randomBytes } from "node:crypto";
import type { TriggerDefinition } from "../model/records.ts";
import { isEndless } from "../time/schedule/occurrences.ts";

/** Far more endless triggers than a program declares at start-up. */
const MAX_TRACKED_DEFINITIONS = 10_000;

/** Has enough entropy to be unique within one store. */
export const createRandomToken = (): string => randomBytes(6).toString("hex");

const PREFIX = `${createRandomToken()}-`;
// Names of equal length sort in creation order, so a store appends them.
let counter = 36 ** 5;

/**
 * Generates trigger names. An endless trigger is named from a hash of its definition and its index among identical
 * ones, so a program that declares it at each start, or on each node, creates no duplicates.
 */
export class TriggerNameGenerator {
  readonly #copies: Map<string, number>;
  readonly #parent: TriggerNameGenerator | undefined;
  /** The names generated within this scope. */
  readonly #generated: [digest: string, copy: number][] = [];

  constructor(parent?: TriggerNameGenerator) {
    this.#parent = parent;
    this.#copies = parent ? parent.#copies : new Map();
  }

  /** Runs `work` with a nested generator. If it rejects, its names are released for the next call. */
  async withRollback<R>(work: (names: TriggerNameGenerator) => Promise<R>): Promise<R> {
    const names = new TriggerNameGenerator(this);
    try {
      return await work(names);
    } catch (error) {
      for (const [digest, copy] of names.#generated.reverse()) {
        if (this.#copies.get(digest) === copy) this.#copies.set(digest, copy - 1);
      }
      throw error;
    }
  }

  generate({ job, handler, schedule, calendar, data }: TriggerDefinition): string {
    if (this.#copies.size >= MAX_TRACKED_DEFINITIONS || !isEndless(schedule)) return PREFIX + (counter++).toString(36);
    const identity = JSON.stringify([job, handler, Object.entries(schedule).sort(), calendar, data]);
    const digest = hash("sha256", identity).slice(0, 20);
    const copy = (this.#copies.get(digest) ?? 0) + 1;
    this.#copies.set(digest, copy);
    for (let names: TriggerNameGenerator = this; names.#parent; names = names.#parent)
      names.#generated.push([digest, copy]);
    return `${digest}-${copy}`;
  }
}
