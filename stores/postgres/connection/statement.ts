import { encodeTextArray } from "./binary-arrays.ts";
import { toSearchKey } from "./sql.ts";

/** A buffer is in the type's binary format. */
export type ParameterValue = string | Buffer | null;

/** One SQL statement. What varies between calls belongs in `values`, so that the server can reuse its plan. */
export interface Statement {
  readonly text: string;
  readonly values?: readonly ParameterValue[];
}

/** Collects the parameters of one statement. */
export class StatementBuilder {
  readonly #values: ParameterValue[] = [];

  /** Returns the placeholder for `value`. */
  bind(value: ParameterValue | number | undefined, type: string): string {
    return `$${this.#values.push(typeof value === "number" ? String(value) : (value ?? null))}::${type}`;
  }

  /** Returns a table expression `k` with one column, `key`. */
  bindKeys(keys: readonly string[]): string {
    return `unnest(${this.bind(encodeTextArray(keys.map(toSearchKey)), "text[]")}) k(key)`;
  }

  bindLimit(limit: number): string {
    return `limit ${this.bind(Number.isSafeInteger(limit) ? limit : null, "bigint")}`;
  }

  build(text: string): Statement {
    return { text, values: this.#values };
  }
}
