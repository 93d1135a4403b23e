// Fragments of SQL text.
import pg from "pg";

export const quoteLiteral: (value: string) => string = pg.escapeLiteral;

/** `text` cannot contain NUL or a lone surrogate, so no row has such a key. None has the key U+0001 either. */
export const toSearchKey = (key: string): string => (key.isWellFormed() && !key.includes("\0") ? key : "\x01");

export const buildTimestamp = (epochMs: string | number): string => `to_timestamp(${epochMs}::float8 / 1000)`;

export const buildLimit = (limit: number | undefined): string => `limit ${Number.isSafeInteger(limit) ? limit : "all"}`;

/**
 * A queue's size changes faster than its statistics, and a plan made for an empty table is quadratic on a full one.
 * These settings restrict the planner to the index scans that the statements were written for.
 */
export const PLANNER_SETTINGS = {
  enable_seqscan: "off",
  enable_bitmapscan: "off",
  enable_hashjoin: "off",
  enable_mergejoin: "off",
  enable_sort: "off",
  max_parallel_workers_per_gather: "0",
  jit: "off",
  // A custom plan copies its parameters, which can be megabytes.
  plan_cache_mode: "force_generic_plan",
};

/** Returns a select list. The settings last until the transaction ends, so none remains on a pooled connection. */
export const buildLocalSettings = (settings: Readonly<Record<string, string>>): string =>
  Object.entries(settings)
    .map(([name, value]) => `set_config('${name}', ${quoteLiteral(value)}, true)`)
    .join(", ");

export const FORCE_INDEX_SCANS = `select ${buildLocalSettings(PLANNER_SETTINGS)};`;

/**
 * A select list. A role's timeouts would cancel a large batch, or a lock wait that the store would retry. The store has
 * timeouts of its own. `transaction_timeout` exists from PostgreSQL 17.
 */
export const DISABLE_SERVER_TIMEOUTS = `set_config('statement_timeout', '0', true),
  case when current_setting('transaction_timeout', true) <> '0' then set_config('transaction_timeout', '0', true) end`;

/** A select list with the settings for all of the store's own transactions. */
export const TRANSACTION_SETTINGS = `${buildLocalSettings(PLANNER_SETTINGS)}, ${DISABLE_SERVER_TIMEOUTS}`;
