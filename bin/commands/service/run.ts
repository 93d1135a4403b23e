import { once } from "node:events";
import { isatty } from "node:tty";
import { CitrineError, getErrorMessage } from "../../../lib/common/errors.ts";
import type { Logger } from "../../../lib/common/logger.ts";
import { redactThrown } from "../../../lib/secrets/redact-value.ts";
import { Secrets } from "../../../lib/secrets/secrets.ts";
import { createLogger, formatUncaughtError, logUnhandledRejections } from "../../output/log.ts";
import { ConfigWatcher } from "../../service/config-watcher.ts";
import { Service, type ServiceOptions } from "../../service/service.ts";
import { waitForSecondSignal, waitForStopSignal } from "../../service/signals.ts";

export default async function runService(options: ServiceOptions & { logLevel?: string }): Promise<void> {
  if (options.dashboardReadOnly && options.dashboard === undefined) {
    throw new CitrineError("INVALID_ARGUMENT", "--dashboard-read-only requires --dashboard [HOST:]PORT.");
  }
  const logger = createLogger(options.logLevel);
  logUnhandledRejections(logger);
  await runUntilShutdown(options, logger);
  logger.info({}, "Stopped");
}

async function runUntilShutdown(options: ServiceOptions, logger: Logger): Promise<void> {
  const watcher = new ConfigWatcher(options);
  const shutdown = createShutdownController(logger);
  const { signal } = shutdown;
  // SIGHUP also means that the terminal has closed. A scheduler left running would keep the directory locked unnoticed.
  process.on("SIGHUP", () => {
    if (process.stdout.isTTY && !isatty(process.stdout.fd)) return shutdown.abort("SIGHUP");
    watcher.confirmComplete();
    watcher.requestReload();
  });
  await using resources = new AsyncDisposableStack();
  let service: Service | undefined;

  const startAndWatch = async (): Promise<never> => {
    service = await Service.open({ options, watcher, logger, signal, resources });
    const { scheduler } = service;
    scheduler.on("closing", () =>
      shutdown.abort(new CitrineError("STORE_LOST", scheduler.health().problems.join(" "))),
    );
    await service.start();
    for (;;) {
      await watcher.waitForChange(signal);
      await service.tryReload();
    }
  };
  startAndWatch().catch((error) => shutdown.abort(error));
  await once(signal, "abort");

  if (typeof signal.reason !== "string") throw signal.reason;
  if (service) await drainService(service, logger, signal.reason);
}

/** The abort reason is the name of a signal, or the error that terminates the process. */
function createShutdownController(logger: Logger): AbortController {
  const shutdown = new AbortController();
  void waitForStopSignal().then((signalName) => shutdown.abort(signalName));
  // After an uncaught exception the state in memory may be inconsistent.
  process.on("uncaughtException", (error) => {
    logger.error({ error: formatUncaughtError(error) }, "Stopping after an uncaught exception outside any run");
    shutdown.abort(redactThrown(error instanceof Error ? error : new Error(getErrorMessage(error)), new Secrets()));
  });
  return shutdown;
}

async function drainService(service: Service, logger: Logger, signalName: string): Promise<void> {
  const drained = Promise.race([service.drain(), waitForSecondSignal().then(() => service.drain(0))]);
  logger.info({}, `Stopping on ${signalName}, after the running fires end. A second signal aborts them`);
  await drained;
}
