// Compiled by nestjs.spec.ts, since Node.js does not run decorators.
import { Inject, Injectable, Module, Scope } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import { Scheduler } from "citrine-scheduler";
import { CitrineModule, Job, Schedule } from "citrine-scheduler/nestjs";

export const events = [];

@Injectable()
export class Reports {
  @Inject(Scheduler) scheduler;

  async onModuleInit() {
    await this.scheduler.enqueue("mail", { to: "init" });
  }

  onApplicationShutdown() {
    events.push("disconnected");
  }

  @Job({ name: "mail", retry: 1 })
  async send({ data }) {
    events.push(`mail to ${data.to}`);
    await this.pendingSend;
    events.push("sent");
  }

  @Schedule("0 2 * * *")
  @Schedule({ cron: "0 14 * * *", data: { kind: "short" } })
  build({ data }) {
    events.push(`${data.kind ?? "full"} report`);
  }
}

/** The next release of `Reports`, which no longer has `build`. */
export function createReportsWithoutSchedules() {
  @Injectable()
  class Next {
    @Job("mail") send() {}
  }
  return Object.defineProperty(Next, "name", { value: "Reports" });
}

@Injectable()
export class Duplicate {
  @Job("mail") deliver() {}
}

@Injectable({ scope: Scope.REQUEST })
export class RequestScoped {
  @Job() run() {}
}

@Injectable()
export class InvalidCron {
  @Schedule("0 25 * * *") run() {}
}

export function startApplication(options, providers) {
  @Module({ providers: [{ provide: "options", useValue: options }], exports: ["options"] })
  class ConfigModule {}

  const citrine = CitrineModule.forRootAsync({
    imports: [ConfigModule],
    inject: ["options"],
    useFactory: (all) => all,
  });
  @Module({ imports: [citrine], providers })
  class AppModule {}

  return NestFactory.createApplicationContext(AppModule, { logger: false, abortOnError: false });
}
