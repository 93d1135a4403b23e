// Encodes a batch of records as JSON with one column for each field. Most fields repeat, so this is several times smaller
// and faster than an object for each record, and the decoded records share their equal values.
import type { UnknownFields } from "../../../lib/common/delta.ts";

/** Null stands for undefined. A string is the name of an earlier column that has the same values. */
type VaryingColumn =
  string | unknown[] | { readonly dictionary: unknown[]; readonly indexes: number[] } | { readonly columns: Columns };

type Column = VaryingColumn | { readonly constant: unknown };
type Columns = Record<string, Column>;

export interface RecordBatch {
  readonly length: number;
  readonly columns: Columns;
}

const MAX_BATCH_LENGTH = 512;
/** Keeps a batch far below the maximum string length, even if each record has data of the maximum size. */
const MAX_BATCH_TEXT_LENGTH = 256 << 10;
const MAX_DICTIONARY_LENGTH = 64;
/** The fields whose objects are split into columns too. */
const NESTED_FIELDS = new Set(["definition", "schedule"]);

/** Skips undefined items. */
export function* encodeBatches(records: Iterable<object | undefined>): Generator<RecordBatch> {
  let batch: UnknownFields[] = [];
  let textLength = 0;
  for (const record of records as Iterable<UnknownFields | undefined>) {
    if (!record) continue;
    textLength += sumStringLengths(record) + sumStringLengths(record.definition as UnknownFields | undefined);
    if (batch.push(record) < MAX_BATCH_LENGTH && textLength < MAX_BATCH_TEXT_LENGTH) continue;
    yield { length: batch.length, columns: encodeColumns(batch) };
    batch = [];
    textLength = 0;
  }
  if (batch.length > 0) yield { length: batch.length, columns: encodeColumns(batch) };
}

export function decodeBatch({ length, columns }: RecordBatch): UnknownFields[] {
  if (!(length <= MAX_BATCH_LENGTH)) throw new Error(`must have a length of at most ${MAX_BATCH_LENGTH}`);
  return decodeColumns(columns, length);
}

function sumStringLengths(object: UnknownFields | undefined): number {
  let total = 0;
  for (const name in object) {
    const value = object[name];
    if (typeof value === "string") total += value.length;
  }
  return total;
}

function encodeColumns(objects: readonly UnknownFields[]): Columns {
  const valuesByName = new Map<string, unknown[]>();
  // Consecutive objects usually have the same fields in the same order, which saves the lookup by name.
  const lastColumns: { name: string; values: unknown[] }[] = [];
  for (let row = 0; row < objects.length; row++) {
    const object = objects[row] as UnknownFields;
    let position = 0;
    for (const name in object) {
      const value = object[name];
      if (value === undefined) continue;
      let column = lastColumns[position];
      if (column?.name !== name) {
        column = { name, values: valuesByName.get(name) ?? new Array(objects.length).fill(undefined) };
        valuesByName.set(name, column.values);
        lastColumns[position] = column;
      }
      column.values[row] = value;
      position++;
    }
  }
  const columns: Columns = {};
  for (const [name, values] of valuesByName) {
    const hasSameValues = (other: string): boolean => isSameArray(values, valuesByName.get(other) as unknown[]);
    columns[name] = Object.keys(columns).find(hasSameValues) ?? encodeColumn(name, values);
  }
  return columns;
}

function isSameArray(a: readonly unknown[], b: readonly unknown[]): boolean {
  for (let index = 0; index < a.length; index++) if (a[index] !== b[index]) return false;
  return a.length === b.length;
}

function encodeColumn(name: string, values: unknown[]): Column {
  const indexByValue = new Map<unknown, number>([[undefined, 0]]);
  const indexes: number[] = [];
  let index = 0;
  for (let row = 0; row < values.length && indexByValue.size <= MAX_DICTIONARY_LENGTH; row++) {
    if (row === 0 || values[row] !== values[row - 1]) index = indexByValue.getOrInsert(values[row], indexByValue.size);
    indexes.push(index);
  }
  if (indexByValue.size === 2 && !indexes.includes(0)) return { constant: values[0] };
  if (indexByValue.size <= MAX_DICTIONARY_LENGTH) return { dictionary: [...indexByValue.keys()], indexes };
  const objects = values as UnknownFields[];
  return NESTED_FIELDS.has(name) && haveSameFields(objects) ? { columns: encodeColumns(objects) } : values;
}

/** A nested object must not gain undefined fields, because it is compared and returned as it is. */
function haveSameFields(objects: readonly UnknownFields[]): boolean {
  const names = Object.keys(objects[0] ?? {});
  return objects.every((object) => {
    let position = 0;
    for (const name in object) if (name !== names[position++] || (object[name] ?? null) === null) return false;
    return position === names.length && position > 0;
  });
}

function decodeColumns(columns: Columns, length: number): UnknownFields[] {
  const entries = Object.entries(columns);
  // V8 gives a parsed object no spare capacity, and a field that has held null refers to a number instead of copying it.
  const template: UnknownFields = JSON.parse(JSON.stringify(Object.fromEntries(entries.map(([name]) => [name, null]))));
  const isConstant = (column: Column): column is { readonly constant: unknown } =>
    Object.hasOwn(column as object, "constant");
  for (const [name, column] of entries) if (isConstant(column)) template[name] = column.constant;
  const objects: UnknownFields[] = [];
  for (let row = 0; row < length; row++) objects.push({ ...template });
  for (const [name, column] of entries) if (!isConstant(column)) assignColumn(objects, name, column as VaryingColumn);
  return objects;
}

function assignColumn(objects: UnknownFields[], name: string, column: VaryingColumn): void {
  if (typeof column === "string") {
    for (const object of objects) object[name] = object[column];
    return;
  }
  let values: unknown[];
  if (Array.isArray(column)) values = column;
  else if ("columns" in column) values = decodeColumns(column.columns, objects.length);
  else values = column.indexes.map((index) => column.dictionary[index]);
  for (let row = 0; row < objects.length; row++) (objects[row] as UnknownFields)[name] = values[row] ?? undefined;
}
