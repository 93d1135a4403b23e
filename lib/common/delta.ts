// Encodes a series of similar objects for JSON. Most of the time that JSON takes is per field, and most fields repeat.
export type UnknownFields = Record<string, unknown>;

/** An object, or an array of the field names and values in which it differs from the one before. Null deletes a field. */
export type DeltaItem = UnknownFields | unknown[];

/** Encodes `token` in place of the value of `field`. */
export interface Substitution {
  readonly field: string;
  readonly token: unknown;
}

export class DeltaEncoder {
  #previousNames: string[] = [];
  #previousValues: unknown[] = [];
  /** Reused, because an array that grows from empty allocates room for 17 elements. */
  readonly #changes: unknown[] = [];

  encode(object: object, substitution?: Substitution): DeltaItem {
    const delta = this.#computeDelta(object as UnknownFields, substitution);
    if (delta) return delta;
    const full = substitution ? { ...object, [substitution.field]: substitution.token } : (object as UnknownFields);
    this.#previousNames = Object.keys(full);
    this.#previousValues = Object.values(full);
    return full;
  }

  /** Returns undefined unless `object` has the fields of the previous one in the same order, as is usual. */
  #computeDelta(object: UnknownFields, substitution: Substitution | undefined): unknown[] | undefined {
    const names = this.#previousNames;
    const values = this.#previousValues;
    const changes = this.#changes;
    let length = 0;
    let index = 0;
    // V8 compares names and undefined inline only while each comparison sees one type.
    const substitutedField = substitution?.field ?? "";
    for (const name in object) {
      if (index === names.length || names[index] !== name) return undefined;
      const value = name === substitutedField ? substitution?.token : object[name];
      const previous = values[index++];
      if (value === undefined ? previous === undefined : value === previous) continue;
      changes[length++] = name;
      changes[length++] = values[index - 1] = value;
    }
    return index === names.length ? changes.slice(0, length) : undefined;
  }
}

export function applyDelta<T extends UnknownFields>(previous: T | undefined, delta: readonly unknown[]): T {
  const object: UnknownFields = { ...previous };
  for (let index = 0; index < delta.length; index += 2) object[delta[index] as string] = delta[index + 1] ?? undefined;
  return object as T;
}

/** Replaces each delta in `items` with its object, and returns `items`. */
export function decodeDeltas<T = UnknownFields>(items: DeltaItem[]): T[] {
  for (let index = 1; index < items.length; index++) {
    const item = items[index];
    if (Array.isArray(item)) items[index] = applyDelta(items[index - 1] as UnknownFields, item);
  }
  return items as T[];
}
