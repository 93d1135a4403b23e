import { isDeepStrictEqual } from "node:util";
import type { ReloadResult } from "../../lib/admin/dependencies.ts";
import type { Broker } from "../../lib/brokers/broker.ts";
import { createBroker } from "../../lib/brokers/index.ts";
import { CitrineError, getErrorMessage } from "../../lib/common/errors.ts";
import { formatList, pluralize } from "../../lib/common/format.ts";
import type { Logger } from "../../lib/common/logger.ts";
import { type ResolvedStore, resolveBroker } from "../../lib/config/connections.ts";
import type { AgentHost } from "../../lib/dispatch/host/host.ts";
import { LAUNCH_HANDLER } from "../../lib/dispatch/launch.ts";
import { AgentManager } from "../../lib/dispatch/manager/manager.ts";
import { commandHandler, httpHandler, messageHandler } from "../../lib/handlers/index.ts";
import type { Handler, Handlers } from "../../lib/model/fire.ts";
import { parseLimits } from "../../lib/runtime/options.ts";
import { Scheduler } from "../../lib/scheduler.ts";
import { maskEmbeddedSecrets } from "../../lib/secrets/detect.ts";
import { setSecretVariables } from "../../lib/secrets/environment.ts";
import { createStore, formatStoreName, isUninitialized, selectStore } from "../connection/store.ts";
import type { ConfigOptions } from "../options.ts";
import { formatName } from "../output/format.ts";
import { applyConfig, summarizeChanges, validateJobs } from "./apply-config.ts";
import { applyClassTemplates } from "./class-handlers.ts";
import { readConfigOnThread } from "./config-thread.ts";
import type { ConfigWatcher } from "./config-watcher.ts";
import { assertLaunchesReachHosts, loadEmbeddedHosts } from "./embedded-hosts.ts";
import { type DashboardOptions, openDashboard, openSocket } from "./endpoints.ts";
import { LiteralSecrets, type ServiceConfig } from "./literal-secrets.ts";
import { logEvents, omitRunFailures } from "./log-events.ts";
import { createReloadingModuleHandler } from "./module-handler.ts";

export interface ServiceOptions extends ConfigOptions, DashboardOptions {
  standby?: boolean;
  shared?: boolean;
}

interface ServiceContext {
  options: ServiceOptions;
  watcher: ConfigWatcher;
  logger: Logger;
  /** Aborts when the process has been asked to stop. */
  signal: AbortSignal;
  /** Disposed at shutdown, even if opening fails part-way. */
  resources: AsyncDisposableStack;
}

interface Components {
  scheduler: Scheduler;
  manager: AgentManager;
  broker: Broker;
  hosts: AgentHost[];
  secrets: LiteralSecrets;
  handlers: Handlers;
  location: ResolvedStore;
}

const RELOAD_RETRY_DELAY_MS = 30_000;

function findSettingsThatNeedRestart(config: ServiceConfig, initialConfig: ServiceConfig): string[] {
  const selectSettings = ({ store, broker, hosts, scheduler }: ServiceConfig): Record<string, unknown> => {
    const { misfireThreshold, keepRemoved, lease, logs } = scheduler;
    return { store, broker, hosts, misfireThreshold, keepRemoved, lease, logs };
  };
  const [settings, initialSettings] = [selectSettings(config), selectSettings(initialConfig)];
  return Object.keys(settings).filter((key) => !isDeepStrictEqual(settings[key], initialSettings[key]));
}

/** A scheduler with the broker, hosts and servers that its config defines. */
export class Service {
  readonly #context: ServiceContext;
  readonly #components: Components;
  readonly #initialConfig: ServiceConfig;
  #config: ServiceConfig;
  /** Settles when the reloads that are under way have. */
  #reloadQueue: Promise<unknown> = Promise.resolve();

  private constructor(context: ServiceContext, components: Components, config: ServiceConfig) {
    this.#context = context;
    this.#components = components;
    this.#initialConfig = this.#config = config;
  }

  /** Validates the whole config before it changes the store. */
  static async open(context: ServiceContext): Promise<Service> {
    const { options, watcher, logger, signal, resources } = context;
    const config = await watcher.read();
    setSecretVariables(config.variables);
    const location = selectStore(options.state, config.store);
    const { url, tls } = await resolveBroker(config.broker);
    const broker = resources.use(await createBroker(url, url === undefined ? {} : { logger, tls }));
    validateJobs(config, broker);
    assertLaunchesReachHosts(config, config);
    const hosts = await loadEmbeddedHosts(config, broker, logger);
    const secrets = new LiteralSecrets(config);
    const handlers = {
      command: secrets.wrapHandler(commandHandler),
      http: secrets.wrapHandler(httpHandler),
      module: createReloadingModuleHandler(),
      message: messageHandler(broker),
    };

    if (options.standby && location.kind !== "file") logger.warn({}, "--standby applies only to a state directory");
    if (isUninitialized(location)) logger.info({}, `Creating a new store in ${formatStoreName(location)}`);
    const scheduler: Scheduler = await Scheduler.open({
      ...config.scheduler,
      ...config.notifications,
      store: await createStore(location, { shared: options.shared, waitForLock: options.standby, signal }),
      handlers,
      timeZone: config.timeZone,
      logger: omitRunFailures(logger),
    });
    const manager = new AgentManager({ scheduler, broker });
    const service = new Service(context, { scheduler, manager, broker, hosts, secrets, handlers, location }, config);
    resources.defer(() => service.drain());
    resources.use(await openDashboard(options, { location, config }, { scheduler, manager, broker }));
    return service;
  }

  get scheduler(): Scheduler {
    return this.#components.scheduler;
  }

  async start(): Promise<void> {
    const { options, watcher, logger, signal, resources } = this.#context;
    const { scheduler, manager, broker, hosts, location } = this.#components;
    // A standby may have waited for days, so the config that it read at start-up may be stale.
    if (options.standby && watcher.isStale) await this.tryReload();
    else await this.#apply(this.#config);
    logEvents(scheduler);
    const reloadConfig = () => this.#enqueueReload(true);
    resources.use(await openSocket(location, { scheduler, manager, broker, reloadConfig }));
    await manager.start();
    await Promise.all(hosts.map((host) => host.start()));
    signal.throwIfAborted();
    const activeCount = await scheduler.countTriggers();
    await scheduler.start();
    const { name, runAtStart } = this.#config;
    logger.info(
      { name, store: formatStoreName(location), pid: process.pid },
      `Started with ${pluralize(activeCount, "active trigger")}`,
    );
    for (const job of runAtStart) if ((await scheduler.getJob(job))?.paused === false) await scheduler.fireJob(job);
  }

  /** Reloads the config. A failure is only logged. */
  async tryReload(): Promise<void> {
    await this.#enqueueReload(false).catch(() => {});
  }

  #enqueueReload(isComplete: boolean): Promise<ReloadResult> {
    const reload = this.#reloadQueue.then(() => this.#reload(isComplete));
    this.#reloadQueue = reload.catch(() => {});
    return reload;
  }

  /** A config that cannot be read or applied changes nothing. */
  async #reload(isComplete: boolean): Promise<ReloadResult> {
    const { watcher, logger, options, signal } = this.#context;
    try {
      if (isComplete) watcher.confirmComplete();
      const config = await watcher.read(readConfigOnThread);
      validateJobs(config, this.#components.broker);
      assertLaunchesReachHosts(config, this.#initialConfig);
      const message = `Reloaded ${options.config}: ${(await this.#apply(config)) || "no changes"}`;
      const changedSettings = findSettingsThatNeedRestart(config, this.#initialConfig);
      const warnings = [...config.warnings];
      if (changedSettings.length > 0) {
        const warning = `The new ${formatList(changedSettings)} settings take effect only after a restart`;
        logger.warn({}, warning);
        warnings.push(warning);
      }
      logger.info({}, message);
      return { message, warnings };
    } catch (cause) {
      if (signal.aborted) throw cause;
      const { code = "RELOAD_FAILED" } = cause as Partial<CitrineError>;
      // The store failed, not the config, so no file change will cause another reload.
      if (/^(STORE_|CONFLICT)/.test(code)) setTimeout(() => watcher.requestReload(), RELOAD_RETRY_DELAY_MS);
      const message = `The config was not reloaded, and the schedule is unchanged.\n${maskEmbeddedSecrets(getErrorMessage(cause))}`;
      logger.error({}, message);
      throw new CitrineError(code, message, { cause });
    }
  }

  /** Stops claiming fires and waits for the running ones. A second call with `grace` 0 aborts them. */
  async drain(grace = this.#config.grace): Promise<void> {
    const { scheduler, manager, hosts } = this.#components;
    await Promise.all([scheduler.close({ grace }), manager.close(), ...hosts.map((host) => host.close({ grace }))]);
  }

  /** Returns a summary of the changes. */
  async #apply(config: ServiceConfig): Promise<string> {
    const { logger } = this.#context;
    for (const warning of config.warnings) logger.warn({}, warning);
    for (const name of config.unmappedClasses) {
      logger.warn(
        {},
        `Jobs of the class ${name} are blocked until it is mapped under quartz.classes, or with --classes.`,
      );
    }
    // A new job can start before the transaction resolves, so it needs its variables first.
    setSecretVariables({ ...config.variables, ...this.#config.variables });
    const applied = await this.#components.secrets.applyWith(config, () => applyConfig(this.#components, config));
    this.#config = config;
    setSecretVariables(config.variables);
    this.scheduler.setConcurrency(parseLimits(config.scheduler).concurrency);
    this.scheduler.configureNotifications(config.notifications);
    const { handlers, manager } = this.#components;
    await applyClassTemplates(this.scheduler, config, {
      ...handlers,
      [LAUNCH_HANDLER]: manager.launchHandler as Handler,
    });
    for (const kept of applied.changes.filter(({ action }) => action === "keep")) {
      logger.info({}, `The ${kept.kind} ${formatName(kept)} is kept unchanged: ${kept.details.join(", ")}`);
    }
    return summarizeChanges(applied, { add: "added", change: "changed", move: "moved", remove: "removed" });
  }
}
