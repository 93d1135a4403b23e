// Converts the writes of a commit to lines (line-codec.ts), and replays them.

import { zstdCompressSync, zstdDecompressSync } from "node:zlib";
import { applyDelta, type UnknownFields } from "../../../lib/common/delta.ts";
import { forEachSlice, type Resumable } from "../../../lib/common/iteration.ts";
import type { HistoryRecord } from "../../../lib/model/records.ts";
import { TABLES, type Table } from "../../../lib/model/tables.ts";
import type { BulkInsert } from "../../memory/bulk-insert.ts";
import type { Tables } from "../../memory/tables.ts";
import { upgradeJournalItem } from "../version-1.ts";
import { encodeRecordLines, LineEncoder, type LineType, MAX_ITEMS_PER_LINE } from "./line-codec.ts";
import { type Reference, resolveReference } from "./references.ts";

const COMPRESSED_LINE_TYPE = "zstd";
const RECORDS_PER_COMPRESSED_LINE = 8 * MAX_ITEMS_PER_LINE;
const MAX_COMPRESSED_TEXT_LENGTH = 1 << 20;

function compressLines(text: string): string {
  return JSON.stringify([COMPRESSED_LINE_TYPE, zstdCompressSync(text).toString("base64")]);
}

/** Compresses the lines, because other commits wait while the frame is written and synced. */
export function* encodeBulkInsert({ allRecords, encodedLines }: BulkInsert): Resumable<void> {
  for (const [table, records] of allRecords) {
    yield* forEachSlice(records, RECORDS_PER_COMPRESSED_LINE, (slice) => {
      let text = "";
      for (const line of encodeRecordLines(table, slice)) {
        if (text.length > MAX_COMPRESSED_TEXT_LENGTH) {
          encodedLines.push(compressLines(text));
          text = "";
        }
        text += text === "" ? line : `\n${line}`;
      }
      encodedLines.push(compressLines(text));
    });
  }
}

export class PayloadEncoder {
  readonly #lines: (LineEncoder | string)[] = [];
  /** Each table appends to its own line, because writes to different tables commute unless one refers to the other. */
  readonly #openLines = new Map<LineType, LineEncoder>();
  readonly #lastLineIndexes = new Map<LineType, number>();

  putRecord(type: Table | "history", record: object, reference?: Reference): void {
    if (reference && reference.sourceTable !== type) this.#addBarrier(type, reference.sourceTable);
    this.#getOpenLine(type).putRecord(record as UnknownFields, reference);
  }

  deleteRecord(table: Table, id: string): void {
    this.#getOpenLine(table).items.push(id);
  }

  deleteHistory(retentionKeys: readonly string[]): void {
    // The deletion must be replayed after the entries added so far, and before any later ones.
    if (retentionKeys.length > 0 && this.#openLines.delete("history")) this.#openLines.delete("forget");
    for (const retentionKey of retentionKeys) this.#getOpenLine("forget").items.push(retentionKey);
  }

  /** They are replayed after all earlier writes, and before all later ones. */
  addEncodedLines(lines: readonly string[]): void {
    this.#openLines.clear();
    for (const line of lines) this.#lines.push(line);
  }

  encodeLines(): string[] {
    return this.#lines.map((line) => (line instanceof LineEncoder ? JSON.stringify(line.items) : line));
  }

  /** Ensures that the next item of `type` is replayed after the earlier writes to `source`, and before the later ones. */
  #addBarrier(type: LineType, source: Table): void {
    const lastSourceIndex = this.#lastLineIndexes.get(source);
    if (lastSourceIndex === undefined) return;
    if ((this.#lastLineIndexes.get(type) ?? -1) < lastSourceIndex) this.#openLines.delete(type);
    this.#openLines.delete(source);
  }

  #getOpenLine(type: LineType): LineEncoder {
    let line = this.#openLines.get(type);
    if (!line || line.items.length > MAX_ITEMS_PER_LINE) {
      line = new LineEncoder(type, this.#lines.length);
      this.#lastLineIndexes.set(type, line.index);
      this.#openLines.set(type, line);
      this.#lines.push(line);
    }
    return line;
  }
}

/** Returns the `LoadOptions.only` part that a line belongs to, without parsing the line. */
export function classifyLine(line: string): "records" | "completedFires" | "history" {
  if (line.startsWith('["history"') || line.startsWith('["forget"')) return "history";
  return line.startsWith('["completedFires"') ? "completedFires" : "records";
}

/**
 * Applies a line of format `version` to `tables`. Skips records whose reference cannot be resolved,
 * as after a lost frame, and returns their ids.
 */
export function replayLine(tables: Tables, line: string, version: number): string[] {
  const [lineType, ...encodedItems] = JSON.parse(line) as [string, ...(string | UnknownFields | unknown[])[]];
  if (lineType === COMPRESSED_LINE_TYPE) {
    const text = zstdDecompressSync(Buffer.from(encodedItems[0] as string, "base64")).toString();
    return text.split("\n").flatMap((innerLine) => replayLine(tables, innerLine, version));
  }
  const skippedIds: string[] = [];
  let previous: UnknownFields | undefined;
  for (const encoded of encodedItems) {
    if (typeof encoded !== "string") previous = Array.isArray(encoded) ? applyDelta(previous, encoded) : encoded;
    let type = lineType;
    let item = typeof encoded === "string" ? encoded : (previous as UnknownFields);
    if (version === 1) [type, item] = upgradeJournalItem(type, item);
    if (type === "forget") tables.history.deleteByKey(item as string);
    // `add` assigns a sequence to its argument, which the next delta must not inherit.
    else if (type === "history") tables.history.add({ ...(item as unknown as HistoryRecord) });
    else if (!TABLES.includes(type as Table)) throw new Error(`unknown table "${type}"`);
    else if (typeof item === "string") tables.write(type as Table, item, undefined);
    else {
      const record = resolveReference(tables, type as Table, item);
      if (record) tables.write(type as Table, record.id, record);
      else skippedIds.push(item.id as string);
    }
  }
  return skippedIds;
}
