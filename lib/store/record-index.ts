/** A non-unique secondary index. A key with one record, the usual case, allocates no Set. */
export class RecordIndex<R extends { readonly id: string }> {
  readonly #members = new Map<string, string | Set<string>>();
  readonly #getKey: (record: R) => string | undefined;

  constructor(getKey: (record: R) => string | undefined) {
    this.#getKey = getKey;
  }

  /** Adding a record twice, or removing an absent one, has no effect, so it can be built while its table changes. */
  replace(before: R | undefined, after: R | undefined): void {
    const from = before && this.#getKey(before);
    const to = after && this.#getKey(after);
    if (from === to) return;
    if (before && from !== undefined) {
      const members = this.#members.get(from);
      if (typeof members === "object" && members.size > 1) members.delete(before.id);
      else if (typeof members === "object" ? members.has(before.id) : members === before.id) this.#members.delete(from);
    }
    if (after && to !== undefined) {
      const members = this.#members.get(to);
      if (typeof members === "object") members.add(after.id);
      else this.#members.set(to, members === undefined ? after.id : new Set([members, after.id]));
    }
  }

  getKeys(): Iterable<string> {
    return this.#members.keys();
  }

  getIds(key: string): Iterable<string> {
    const members = this.#members.get(key) ?? [];
    return typeof members === "string" ? [members] : members;
  }

  /** Resolves the ids under `key` in `records`. */
  find(key: string, records: ReadonlyMap<string, R | undefined>, limit: number): R[] {
    const found: R[] = [];
    for (const id of this.getIds(key)) {
      if (found.length >= limit) break;
      found.push(records.get(id) as R);
    }
    return found;
  }
}
