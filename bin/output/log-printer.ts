import { once } from "node:events";
import { stripVTControlCharacters } from "node:util";
import type { LogStream } from "../../lib/run-logs/format.ts";
import type { LogChunk } from "../../lib/run-logs/reader.ts";
import { escapeMultiline } from "./output.ts";

/** Prints a run log: unchanged to a pipe or a file, and without control sequences to a terminal. */
export class LogPrinter {
  readonly printedStreams = new Set<LogStream>();
  readonly #stderrStreams: readonly LogStream[];
  /** The outputs whose last line has no newline yet. */
  readonly #openLines = new Set<NodeJS.WriteStream>();
  #attempt: number | undefined;

  /** The other streams go to standard output. */
  constructor(stderrStreams: readonly LogStream[] = []) {
    this.#stderrStreams = stderrStreams;
  }

  async printChunks(chunks: readonly LogChunk[]): Promise<void> {
    for (const { attempt, stream, text, omittedBytes } of chunks) {
      const output = this.#stderrStreams.includes(stream) ? process.stderr : process.stdout;
      if (attempt !== (this.#attempt ?? attempt)) await this.#printNotice(process.stderr, `attempt ${attempt}`);
      if (omittedBytes > 0) await this.#printNotice(output, `${omittedBytes} bytes omitted`);
      this.#attempt = attempt;
      this.printedStreams.add(stream);
      await this.#write(output, text);
    }
  }

  /** Lets a following message or prompt start on its own line. Piped standard output stays unchanged. */
  async endLines(): Promise<void> {
    for (const output of this.#openLines)
      if (output.isTTY || output === process.stderr) await this.#write(output, "\n");
  }

  #printNotice(output: NodeJS.WriteStream, notice: string): Promise<void> {
    return this.#write(output, `${this.#openLines.has(output) ? "\n" : ""}[citrine: ${notice}]\n`);
  }

  async #write(output: NodeJS.WriteStream, text: string): Promise<void> {
    if (text.endsWith("\n")) this.#openLines.delete(output);
    else this.#openLines.add(output);
    const printable = output.isTTY ? escapeMultiline(stripVTControlCharacters(text).replace(/\r\n?/g, "\n")) : text;
    // A closed standard error must not end the command, and never drains.
    if (!output.write(printable) && output.writable) await once(output, "drain").catch(() => {});
  }
}
