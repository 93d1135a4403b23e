/** npm forwards SIGINT to a child that has also received it from the terminal. */
const DUPLICATE_SIGNAL_WINDOW_MS = 500;

/** Resolves on the next SIGTERM or SIGINT. After this call, neither terminates the process by default. */
export function waitForStopSignal(): Promise<NodeJS.Signals> {
  return new Promise((resolve) => {
    process.on("SIGTERM", resolve).on("SIGINT", resolve);
  });
}

/** Call this after the first stop signal. Resolves on the next one that is not a duplicate of it. */
export async function waitForSecondSignal(): Promise<void> {
  const windowEnd = performance.now() + DUPLICATE_SIGNAL_WINDOW_MS;
  do await waitForStopSignal();
  while (performance.now() < windowEnd);
}
