import { addAbortListener, setMaxListeners } from "node:events";
import { CitrineError, getErrorMessage } from "../common/errors.ts";
import type { Logger } from "../common/logger.ts";
import type { Driver, Session } from "./driver.ts";

/** Combines the drivers of one broker's servers. Each session uses the first server that accepts a connection. */
export function createFailoverDriver(drivers: readonly Driver[], logger: Logger): Driver {
  const [first] = drivers as [Driver];
  if (drivers.length === 1) return first;
  const name = `failover:(${drivers.map((driver) => driver.name)})`;
  let connectionOrder = [...drivers];
  return {
    ...first,
    name,
    async connect(sessionController) {
      const errors = new Map<Driver, unknown>();
      for (const [index, driver] of connectionOrder.entries()) {
        try {
          const session = await connectServer(driver, sessionController);
          // The next session follows a failure of this server, which may then take a whole timeout to try.
          connectionOrder = [...connectionOrder.slice(index + 1), ...connectionOrder.slice(0, index + 1)];
          for (const error of errors.values()) {
            if (error instanceof CitrineError)
              logger.warn({ broker: name, reason: error.message }, "A failover server cannot be used");
          }
          logger.info({ broker: name, server: driver.name }, "Selected a server of the broker");
          return session;
        } catch (error) {
          errors.set(driver, error);
        }
      }
      const configurationError = errors.values().find((error) => error instanceof CitrineError);
      const reasons = drivers.map((driver) => `${driver.name}: ${getErrorMessage(errors.get(driver))}`);
      throw configurationError ?? new Error(reasons.join("; "));
    },
  };
}

/** A driver aborts its controller when it fails, so each attempt has its own, which only a success links back. */
async function connectServer(driver: Driver, sessionController: AbortController): Promise<Session> {
  const { signal } = sessionController;
  signal.throwIfAborted();
  const attemptController = new AbortController();
  setMaxListeners(0, attemptController.signal);
  addAbortListener(signal, () => attemptController.abort(signal.reason));
  try {
    const session = await driver.connect(attemptController);
    attemptController.signal.throwIfAborted();
    addAbortListener(attemptController.signal, () => sessionController.abort(attemptController.signal.reason));
    return session;
  } catch (error) {
    attemptController.abort(error);
    throw error;
  }
}
