// `run_logs` has one row for each log, and `run_log_chunks` one for each append. An offset is a chunk's `sequence`.
import { batchAppends, type LogAppend, MAX_BATCHED_APPENDS } from "../../../lib/store/append-batcher.ts";
import type { RunLogStore, SegmentPosition, StoredLines } from "../../../lib/store/run-log-store.ts";
import type { Rows } from "../connection/pipeline.ts";
import type { Schema } from "../schema/schema.ts";

/** The size of a chunk's row and index entry, without its lines. */
const ROW_OVERHEAD_BYTES = 250;
const MAX_READ_ROWS = 1000;
const DELETE_BATCH_SIZE = 200;

type RunQuery = (text: string, values: readonly unknown[]) => Promise<Rows>;

export class PostgresRunLogs implements RunLogStore {
  readonly defaultMaxBytes = 2 ** 30;
  readonly maxConcurrentWrites = MAX_BATCHED_APPENDS;
  readonly append = batchAppends((batch) => this.#insertChunks(batch));
  readonly #logs: string;
  readonly #chunks: string;
  readonly #runQuery: RunQuery;

  constructor({ quotedName }: Schema, runQuery: RunQuery) {
    this.#logs = `${quotedName}.run_logs`;
    this.#chunks = `${quotedName}.run_log_chunks`;
    this.#runQuery = runQuery;
  }

  async #insertChunks(batch: readonly LogAppend[]): Promise<void> {
    const sizes = batch.map(({ lines }) => Buffer.byteLength(lines) + ROW_OVERHEAD_BYTES);
    await this.#runQuery(
      `with chunk as (
      select * from unnest($1::text[], $2::integer[], $3::integer[], $4::text[]) as chunk (id, segment, bytes, lines)
    ), log as (
      insert into ${this.#logs} as log (id, bytes, chunk_count) select id, bytes, 1 from chunk
      on conflict (id) do update set bytes = log.bytes + excluded.bytes, chunk_count = log.chunk_count + 1
      returning id, chunk_count
    )
    insert into ${this.#chunks} (log_id, segment, sequence, bytes, lines)
    select id, segment, chunk_count, bytes, lines
    from chunk join log using (id), set_config('synchronous_commit', 'off', true)`,
      [batch.map(({ id }) => id), batch.map(({ segment }) => segment), sizes, batch.map(({ lines }) => lines)],
    );
  }

  async read(id: string, { segment, offset }: SegmentPosition, maxBytes: number): Promise<StoredLines | undefined> {
    const rows = await this.#runQuery(
      `select segment, sequence, lines from (
        select segment, sequence, lines, sum(bytes) over (order by sequence) - bytes as earlier_bytes
        from ${this.#chunks} where log_id = $1 and segment >= $2 and sequence >= $3::bigint
        order by sequence limit ${MAX_READ_ROWS}
      ) chunks where earlier_bytes < $4 order by sequence`,
      [id, segment, offset, maxBytes],
    );
    const last = rows.at(-1);
    const lines = rows.map((row) => row[2]).join("");
    return last && { lines, next: { segment: Number(last[0]), offset: Number(last[1]) + 1 } };
  }

  async deleteSegment(id: string, segment: number): Promise<void> {
    await this.#runQuery(
      `with deleted as (delete from ${this.#chunks} where log_id = $1 and segment = $2 returning bytes)
      update ${this.#logs} set bytes = bytes - (select coalesce(sum(bytes), 0) from deleted) where id = $1`,
      [id, segment],
    );
  }

  async deleteLogs(ids: readonly string[]): Promise<void> {
    for (let index = 0; index < ids.length; index += DELETE_BATCH_SIZE) {
      // Another node may be deleting the same logs. The foreign key deletes their chunks.
      await this.#runQuery(
        `delete from ${this.#logs} where id in (select id from ${this.#logs} where id = any($1) for update skip locked)`,
        [ids.slice(index, index + DELETE_BATCH_SIZE)],
      );
    }
  }

  async listIds(prefix: string): Promise<string[]> {
    const bounds = [prefix, `${prefix}~`];
    return (await this.#runQuery(`select id from ${this.#logs} where id >= $1 and id < $2`, bounds)).flat();
  }

  async listSizes(): Promise<Map<string, number>> {
    const rows = await this.#runQuery(`select id, bytes from ${this.#logs}`, []);
    return new Map(rows.map(([id, bytes]) => [id as string, Number(bytes)]));
  }
}
