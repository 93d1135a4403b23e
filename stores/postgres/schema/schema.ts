import { crc32 } from "node:zlib";
import pg from "pg";
import type { Table } from "../../../lib/model/tables.ts";
import { SQL_TABLE_NAMES } from "./row-mapping.ts";

/** The namespace of one cluster's tables, advisory locks and notifications. */
export class Schema {
  readonly name: string;
  readonly quotedName: string;
  /** Separates its advisory locks from those of other schemas and of the application. */
  readonly lockNamespace: number;

  constructor(name: string) {
    this.name = name;
    this.quotedName = pg.escapeIdentifier(name);
    this.lockNamespace = crc32(`citrine ${name}`) >>> 2;
  }

  get channel(): string {
    return `citrine_${this.lockNamespace}`;
  }

  /** Returns the advisory lock id of the whole scope, followed by one for each key. */
  getLockIds(scope: string, keys: Iterable<string>): number[] {
    const scopeId = (crc32(scope, this.lockNamespace) >>> 11) * 2 ** 32;
    return [scopeId, ...Array.from(keys, (key) => scopeId + crc32(key, 1))];
  }

  qualifyTable(table: Table): string {
    return `${this.quotedName}.${SQL_TABLE_NAMES[table]}`;
  }
}
