import { pluralize } from "../common/format.ts";
import type { Origin } from "./source.ts";

const MAX_WARNINGS = 200;

/** Deduplicates warnings by message, and reports each at the location of its first occurrence. */
export class Warnings {
  readonly #byMessage = new Map<string, { origin: Origin; count: number }>();

  add(origin: Origin, message: string): void {
    this.#byMessage.getOrInsert(message, { origin, count: 0 }).count += 1;
  }

  formatLines(): string[] {
    const entries = [...this.#byMessage];
    const lines = entries.slice(0, MAX_WARNINGS).map(([message, { origin, count }]) => {
      const suffix = count === 1 ? "" : ` This also applies to ${pluralize(count - 1, "other location")}.`;
      return `${origin()}: ${message}${suffix}`;
    });
    const [, firstOmitted] = entries[MAX_WARNINGS] ?? [];
    if (firstOmitted) {
      lines.push(
        `${firstOmitted.origin()}: Omitted ${pluralize(entries.length - MAX_WARNINGS, "warning")}, starting here.`,
      );
    }
    return lines;
  }
}
