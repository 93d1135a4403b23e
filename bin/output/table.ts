import { createRequire } from "node:module";
import { styleText } from "node:util";
import { escapeLine } from "./output.ts";

type Color = Parameters<typeof styleText>[0];

const COLUMN_GAP = "  ";
/** Keeps one very long name from pushing the other columns off the screen. */
export const MAX_COLUMN_WIDTH = 48;
const MIN_WRAP_WIDTH = 16;
const STATUS_COLORS = new Map<string, Color>([
  ...["succeeded", "add", "ok"].map((status): [string, Color] => [status, "green"]),
  ...["paused", "blocked", "skipped", "pending", "change", "move"].map((status): [string, Color] => [status, "yellow"]),
  ...["failed", "timed-out", "interrupted", "remove", "damaged"].map((status): [string, Color] => [status, "red"]),
  ...["finished", "removed", "cancelled", "keep"].map((status): [string, Color] => [status, "dim"]),
]);

const require = createRequire(import.meta.url);

/** Loads string-width only for non-ASCII text: loading it takes longer than printing a short list. */
const getDisplayWidth = (text: string): number =>
  /^[ -~]*$/.test(text) ? text.length : require("string-width").default(text);

/** Aligns rows in columns. On a terminal the last column wraps and the status column is colored. */
export class Table {
  readonly #headings: readonly string[];
  readonly #statusColumn: number | undefined;
  readonly #widths: number[] = [];
  readonly #maxColumnWidth: number;

  constructor(headings: readonly string[], statusHeading?: string, maxColumnWidth = MAX_COLUMN_WIDTH) {
    this.#maxColumnWidth = maxColumnWidth;
    this.#headings = headings;
    this.#statusColumn = statusHeading === undefined ? undefined : headings.indexOf(statusHeading);
    this.fitRow(headings);
  }

  /** Widens the columns to fit `row`. */
  fitRow(row: readonly string[]): void {
    for (let column = 0; column < row.length - 1; column++) {
      const width = Math.min(getDisplayWidth(escapeLine(row[column] as string)), this.#maxColumnWidth);
      this.#widths[column] = Math.max(this.#widths[column] ?? 0, width);
    }
  }

  formatHeading(): string {
    return applyStyle("bold", this.formatRow(this.#headings));
  }

  formatRow(row: readonly string[]): string {
    let line = "";
    let indent = 0;
    for (const [column, width] of this.#widths.entries()) {
      const cell = escapeLine(row[column] ?? "");
      const color = column === this.#statusColumn && STATUS_COLORS.get(cell);
      line +=
        (color ? applyStyle(color, cell) : cell) + " ".repeat(Math.max(0, width - getDisplayWidth(cell))) + COLUMN_GAP;
      indent += width + COLUMN_GAP.length;
    }
    return (line + wrapText(escapeLine(row.at(-1) ?? ""), indent)).trimEnd();
  }

  /** Fits the columns to `rows`, then yields the heading and each row. */
  *formatLines(rows: readonly (readonly string[])[]): Generator<string> {
    for (const row of rows) this.fitRow(row);
    yield this.formatHeading();
    for (const row of rows) yield this.formatRow(row);
  }
}

const applyStyle = (color: Color, text: string): string =>
  process.stdout.isTTY && process.stdout.hasColors() ? styleText(color, text) : text;

function wrapText(text: string, indent: number): string {
  const availableWidth = process.stdout.isTTY ? process.stdout.columns - indent : Infinity;
  if (text.length <= availableWidth || availableWidth < MIN_WRAP_WIDTH) return text;
  const lines = text.match(new RegExp(`\\S.{0,${availableWidth - 1}}(?= |$)|\\S{${availableWidth}}`, "gu")) ?? [];
  return lines.join(`\n${" ".repeat(indent)}`);
}
