import type { JsonText } from "../model/json.ts";
import type { FireRecord, HistoryRecord, Outcome, PauseRecord } from "../model/records.ts";
import {
  INDEXES,
  type IndexDefinition,
  type Indexed,
  type IndexName,
  type Records,
  TABLES,
  type Table,
} from "../model/tables.ts";
import { RecordIndex } from "./record-index.ts";
import type { RecordView, WriteSet } from "./store.ts";

export type TriggerEvent = "scheduled" | "unscheduled" | "finished" | "paused" | "resumed";
export type JobEvent = "jobAdded" | "jobRemoved" | "jobPaused" | "jobResumed";

/** The end of a detached fire's attempt. */
export interface DetachedCompletion {
  readonly event: "completed";
  readonly fire: FireRecord;
  readonly data: JsonText | undefined;
  readonly options: JsonText | undefined;
  readonly outcome: Outcome;
  readonly duration: number;
  readonly error: { readonly code: string; readonly message: string } | undefined;
  readonly result: JsonText | undefined;
  readonly willRetry: boolean;
}

export type PendingEvent =
  | DetachedCompletion
  | { readonly event: TriggerEvent; readonly trigger: string; readonly job: string | undefined }
  | { readonly event: JobEvent; readonly job: string }
  | { readonly event: "groupsPaused" | "groupsResumed"; readonly pause: PauseRecord }
  | { readonly event: "cleared" };

type AnyRecord = Records[Table];
type WrittenRecords = Map<string, AnyRecord | undefined>;

/** The uncommitted writes of a transition, layered over a view so that the transition reads its own writes. */
export class ChangeSet implements RecordView {
  readonly now: number;
  readonly shouldDefer: RecordView["shouldDefer"];
  #base: RecordView;
  readonly #tables: { [T in Table]?: WrittenRecords } = {};
  readonly #history: HistoryRecord[] = [];
  readonly #purgedKeys: string[] = [];
  /** Indexes of the written records, each built on first use. */
  #indexes: Map<IndexName, RecordIndex<AnyRecord>> | undefined;
  #changed = false;
  /** Emitted once the writes are durable. */
  readonly events: PendingEvent[] = [];

  constructor(base: RecordView, now = base.now) {
    this.#base = base;
    this.now = now;
    this.shouldDefer = base.shouldDefer;
  }

  get writes(): WriteSet | undefined {
    if (!this.#changed) return undefined;
    return { tables: this.#tables as WriteSet["tables"], history: this.#history, purgedKeys: this.#purgedKeys };
  }

  /** Layers the same writes over another view. */
  rebase(base: RecordView): this {
    this.#base = base;
    return this;
  }

  get<T extends Table>(table: T, id: string): Records[T] | undefined {
    const written = this.#tables[table];
    const record = written?.get(id) as Records[T] | undefined;
    return record ?? (written?.has(id) ? undefined : this.#base.get(table, id));
  }

  find<I extends IndexName>(index: I, key: string, limit = Number.POSITIVE_INFINITY): Indexed<I>[] {
    const written = this.#tables[INDEXES[index].table];
    if (!written) return this.#base.find(index, key, limit);
    const own = this.#getIndex(index, written).find(key, written, limit) as Indexed<I>[];
    // Written records hide some results of the base, so the limit grows until enough remain.
    for (let baseLimit = limit; own.length < limit; baseLimit *= 16) {
      const found = this.#base.find(index, key, baseLimit);
      const kept = own.concat(found.filter((record) => !written.has(record.id)));
      if (found.length < baseLimit || kept.length >= limit) return kept.slice(0, limit);
    }
    return own;
  }

  getAll<T extends Table>(table: T): Records[T][] {
    const stored = this.#base.getAll(table);
    const written = this.#tables[table];
    if (!written) return stored;
    const own = [...written.values()].filter((record) => record !== undefined) as Records[T][];
    return stored.filter((record) => !written.has(record.id)).concat(own);
  }

  put<T extends Table>(table: T, record: Records[T]): void {
    this.#write(table, record.id, record);
  }

  delete(table: Table, id: string): void {
    this.#write(table, id, undefined);
  }

  /** The store assigns `entry.sequence`. */
  appendHistory(entry: HistoryRecord): void {
    this.#changed = true;
    this.#history.push(entry);
  }

  addEvent(event: PendingEvent): void {
    this.events.push(event);
  }

  deleteHistory(retentionKey: string): void {
    this.#changed = true;
    this.#purgedKeys.push(retentionKey);
  }

  /** Applies the writes and events of a change set that was layered over this one. */
  merge({ writes: changes, events }: Pick<ChangeSet, "writes" | "events">): void {
    for (const event of events) this.addEvent(event);
    if (!changes) return;
    for (const table of TABLES) for (const [id, record] of changes.tables[table] ?? []) this.#write(table, id, record);
    for (const retentionKey of changes.purgedKeys) this.deleteHistory(retentionKey);
    for (const entry of changes.history) this.appendHistory(entry);
  }

  /** Like `merge`, but takes over the maps of `layer` where it can. `layer` must not be used afterwards. */
  moveFrom(layer: ChangeSet): void {
    for (const table of TABLES) {
      if (this.#tables[table] || !layer.#tables[table]) continue;
      this.#tables[table] = layer.#tables[table];
      layer.#tables[table] = undefined;
      this.#changed = true;
    }
    this.merge(layer);
  }

  #write(table: Table, id: string, record: AnyRecord | undefined): void {
    this.#changed = true;
    this.#tables[table] ??= new Map();
    const written = this.#tables[table] as WrittenRecords;
    if (this.#indexes) {
      for (const [name, index] of this.#indexes)
        if (INDEXES[name].table === table) index.replace(written.get(id), record);
    }
    written.set(id, record);
  }

  #getIndex(name: IndexName, written: WrittenRecords): RecordIndex<AnyRecord> {
    this.#indexes ??= new Map();
    let index = this.#indexes.get(name);
    if (!index) {
      index = new RecordIndex((INDEXES[name] as IndexDefinition<Table>).key);
      for (const record of written.values()) index.replace(undefined, record);
      this.#indexes.set(name, index);
    }
    return index;
  }
}
