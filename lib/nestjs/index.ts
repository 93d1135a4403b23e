import type { DynamicModule, FactoryProvider, ModuleMetadata } from "@nestjs/common";
import { DiscoveryModule, DiscoveryService } from "@nestjs/core";
import { Scheduler } from "../scheduler.ts";
import { type CitrineModuleOptions, SchedulerLifecycle } from "./lifecycle.ts";

export { Job, type JobSettings, Schedule, type ScheduleSettings } from "./decorators.ts";
export type { CitrineModuleOptions } from "./lifecycle.ts";

/** A factory of the options, whose parameters are the providers in `inject`. */
export type CitrineModuleAsyncOptions = Pick<ModuleMetadata, "imports"> &
  Pick<FactoryProvider<CitrineModuleOptions>, "inject" | "useFactory">;

const OPTIONS_TOKEN = Symbol("CitrineModuleOptions");

/** A global module that provides the `Scheduler`, and declares the methods that have `@Job` or `@Schedule`. */
// biome-ignore lint/complexity/noStaticOnlyClass: Nest requires a class as a module's identity
export class CitrineModule {
  /** Import the result once, in the root module. */
  static forRoot(options: CitrineModuleOptions): DynamicModule {
    return CitrineModule.forRootAsync({ useFactory: () => options });
  }

  /** Like `forRoot`, with options that a factory builds from other providers. */
  static forRootAsync({ imports = [], inject, useFactory }: CitrineModuleAsyncOptions): DynamicModule {
    return {
      module: CitrineModule,
      global: true,
      imports: [DiscoveryModule, ...imports],
      providers: [
        { provide: OPTIONS_TOKEN, inject, useFactory },
        { provide: SchedulerLifecycle, inject: [OPTIONS_TOKEN, DiscoveryService], useFactory: SchedulerLifecycle.open },
        {
          provide: Scheduler,
          inject: [SchedulerLifecycle],
          useFactory: ({ scheduler }: SchedulerLifecycle) => scheduler,
        },
      ],
      exports: [Scheduler],
    };
  }
}
