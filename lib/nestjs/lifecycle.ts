// Ties a scheduler to the lifecycle hooks of a Nest application.
import {
  Logger,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
  type OnModuleDestroy,
  type OnModuleInit,
} from "@nestjs/common";
import type { DiscoveryService } from "@nestjs/core";
import type { Logger as CitrineLogger } from "../common/logger.ts";
import type { Middleware } from "../model/fire.ts";
import type { SchedulerOptions } from "../runtime/options.ts";
import { Scheduler } from "../scheduler.ts";
import { withTimeout } from "../time/clock/timeout.ts";
import { type Duration, parseDuration } from "../time/zone/duration.ts";
import { declareDecoratedJobs } from "./declare.ts";

/** The options of `Scheduler.open`, and those of the module's lifecycle. */
export interface CitrineModuleOptions extends SchedulerOptions {
  /** `false` makes a process that declares and enqueues, but runs nothing. Default: true. */
  start?: boolean;
  /** How long a shutdown waits for running attempts. Default: 30 s. */
  grace?: Duration;
}

function createNestLogger(): CitrineLogger {
  const logger = new Logger("Citrine");
  const forward =
    (level: "debug" | "log" | "warn" | "error") =>
    (fields: object, message: string): void =>
      logger[level]({ message, ...fields });
  return { debug: forward("debug"), info: forward("log"), warn: forward("warn"), error: forward("error") };
}

export class SchedulerLifecycle
  implements OnModuleInit, OnApplicationBootstrap, OnModuleDestroy, OnApplicationShutdown
{
  readonly scheduler: Scheduler;
  readonly #discovery: DiscoveryService;
  readonly #runs: ReadonlySet<Promise<unknown>>;
  readonly #shouldStart: boolean;
  readonly #graceMs: number;

  private constructor(
    scheduler: Scheduler,
    discovery: DiscoveryService,
    runs: ReadonlySet<Promise<unknown>>,
    shouldStart: boolean,
    graceMs: number,
  ) {
    this.scheduler = scheduler;
    this.#discovery = discovery;
    this.#runs = runs;
    this.#shouldStart = shouldStart;
    this.#graceMs = graceMs;
  }

  static async open(
    { start = true, grace = "30s", ...options }: CitrineModuleOptions,
    discovery: DiscoveryService,
  ): Promise<SchedulerLifecycle> {
    const graceMs = parseDuration(grace, ["grace"]);
    const runs = new Set<Promise<unknown>>();
    const trackRun: Middleware = (_fire, next) => {
      const run = next().finally(() => runs.delete(run));
      runs.add(run);
      return run;
    };
    const middleware = [trackRun, ...(options.middleware ?? [])];
    const scheduler = await Scheduler.open({ ...options, logger: options.logger ?? createNestLogger(), middleware });
    return new SchedulerLifecycle(scheduler, discovery, runs, start, graceMs);
  }

  /** Nest initializes a global module first, so other providers can enqueue in their own `onModuleInit`. */
  async onModuleInit(): Promise<void> {
    try {
      await declareDecoratedJobs(this.scheduler, this.#discovery);
    } catch (error) {
      await this.scheduler.close();
      throw error;
    }
  }

  async onApplicationBootstrap(): Promise<void> {
    if (this.#shouldStart) await this.scheduler.start();
  }

  /** Runs end here, before database modules disconnect. The store stays open for the requests that are still in flight. */
  async onModuleDestroy(): Promise<void> {
    if (this.scheduler.state !== "started") return;
    await this.scheduler.standby();
    await withTimeout(Promise.allSettled(this.#runs), this.#graceMs, () => []);
  }

  onApplicationShutdown(): Promise<void> {
    return this.scheduler.close({ grace: 0 });
  }
}
