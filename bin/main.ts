import { reportError } from "./exit-codes.ts";
import { program } from "./program/index.ts";
import { delegateInitProcess } from "./service/init-process.ts";

delegateInitProcess();

// EPIPE means that the reader closed the pipe, as `head` does, which is not a failure.
process.stdout.on("error", (error: NodeJS.ErrnoException) =>
  process.exit(error.code === "EPIPE" ? 0 : reportError(error)),
);
process.stderr.on("error", () => {});

await program.parseAsync().catch((error) => {
  process.exitCode = reportError(error);
});

// User modules may have left timers or connections open, so flush and exit without waiting for the event loop to empty.
await Promise.all(
  [process.stdout, process.stderr].map((stream) => new Promise((resolve) => stream.write("", resolve))),
);
process.exit();
