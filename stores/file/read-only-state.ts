import type { Logger } from "../../lib/common/logger.ts";
import type { HistoryRecord } from "../../lib/model/records.ts";
import { INDEXES, type Table } from "../../lib/model/tables.ts";
import type { HistoryQuery, StoreView } from "../../lib/store/store.ts";
import type { RamStore } from "../memory/ram-store.ts";
import type { StateDirectory } from "./io/state-directory.ts";
import { type LoadOptions, type LoadResult, loadState, MAX_KEEP_HISTORY, readWithRetry } from "./recovery/load.ts";

type LoadPart = (only?: LoadOptions["only"]) => Promise<LoadResult>;

/**
 * A state directory, loaded without its lock. History and completed fires can be much larger than the schedule, so
 * each is loaded on first use.
 */
export class ReadOnlyState {
  readonly memory: RamStore;
  /** The last commit that `memory` contains. */
  readonly #sequence: number;
  readonly #loadPart: LoadPart;
  #history: Promise<LoadResult> | undefined;
  #completedFires: Promise<void> | undefined;

  private constructor({ memory, position }: LoadResult, loadPart: LoadPart) {
    this.#sequence = position.sequence;
    this.memory = memory;
    this.#loadPart = loadPart;
  }

  static async load(directory: StateDirectory, keepHistory = MAX_KEEP_HISTORY, logger: Logger): Promise<ReadOnlyState> {
    const verifiedHeaders = new Map();
    const loadPart: LoadPart = (only) =>
      readWithRetry(
        directory,
        () => loadState(directory, { keepHistory, only, isShortLived: true, verifiedHeaders }),
        ({ corruptionErrors }) => corruptionErrors.length === 0,
      );
    const loaded = await loadPart("records");
    for (const { message } of loaded.corruptionErrors) {
      logger.warn({}, `${message}. The schedule was read from the other files`);
    }
    return new ReadOnlyState(loaded, loadPart);
  }

  async listHistory(query: HistoryQuery): Promise<HistoryRecord[]> {
    this.#history ??= this.#loadPart("history");
    return (await this.#history).memory.listHistory(query);
  }

  /** If `query` reads `completedFires`, loads that table and runs `query` again. */
  async read<R>(query: (view: StoreView) => R): Promise<R> {
    let needsCompletedFires = false;
    const firstAttempt = this.memory.read((view) =>
      query(
        observeReads(view, (table) => {
          needsCompletedFires ||= table === "completedFires";
        }),
      ),
    );
    await firstAttempt.catch(() => {});
    if (!needsCompletedFires) return firstAttempt;
    await this.loadCompletedFires();
    return this.memory.read(query);
  }

  loadCompletedFires(): Promise<void> {
    this.#completedFires ??= this.#loadPart().then(({ memory: latest, position }) => {
      const { tables } = this.memory;
      for (const fire of latest.tables.records.completedFires.values()) {
        // A fire that has completed since the first load keeps the state that it had then.
        const hasEarlierState = tables.get("fires", fire.id) ?? tables.get("failedFires", fire.id);
        if (hasEarlierState && position.sequence > this.#sequence) continue;
        tables.write("completedFires", fire.id, fire);
      }
    });
    return this.#completedFires;
  }
}

function observeReads(view: StoreView, onRead: (table: Table) => void): StoreView {
  const observe = <R>(table: Table, result: R): R => {
    onRead(table);
    return result;
  };
  return {
    now: view.now,
    get: (table, id) => observe(table, view.get(table, id)),
    getAll: (table) => observe(table, view.getAll(table)),
    find: (index, key, limit) => observe(INDEXES[index].table, view.find(index, key, limit)),
    findDue: (queue, limit) => observe(queue.table, view.findDue(queue, limit)),
    findBlocked: (table, reason, limit) => observe(table, view.findBlocked(table, reason, limit)),
    findByTime: (table, until, limit) => observe(table, view.findByTime(table, until, limit)),
  };
}
