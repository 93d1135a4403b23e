import { Option } from "commander";
import {
  addCommand,
  addStoreCommand,
  createClassesOption,
  createConfigOption,
  createJsonOption,
  createStateOption,
  program,
} from "./builders.ts";

export function addServiceCommands(): void {
  program.commandsGroup("Service:");

  addCommand({
    usage: "init",
    summary: "write a starter config",
    examples: ["citrine init"],
    load: () => import("../commands/service/init.ts"),
  }).addOption(createConfigOption("the file to write"));

  addCommand({
    usage: "run",
    summary: "run the scheduler, and reload its config on change",
    examples: ["citrine run", "citrine run --config /etc/citrine.yaml --state /var/lib/citrine --dashboard 8080"],
    load: () => import("../commands/service/run.ts"),
  })
    .addOption(createConfigOption())
    .addOption(createStateOption())
    .addOption(createClassesOption())
    .option("--standby", "if another scheduler has locked the state directory, wait and take over")
    .option("--shared", "let other processes on this machine use the state directory at the same time")
    .option("--dashboard <[host:]port>", "serve the dashboard, the API and metrics, on loopback unless a host is given")
    .option("--dashboard-read-only", "reject changes through the dashboard and its API")
    .addOption(
      new Option("--log-level <level>", "the minimum level to log").choices(["debug", "info", "warn", "error"]),
    );

  addStoreCommand({
    usage: "reload",
    summary: "make the running scheduler apply its config now",
    examples: ["citrine reload", "citrine reload --state /var/lib/citrine"],
    load: () => import("../commands/service/reload.ts"),
  }).addOption(createJsonOption());

  addCommand({
    usage: "notify",
    summary: "check the config's webhooks and mail servers",
    examples: ["citrine notify --test"],
    load: () => import("../commands/service/notify.ts"),
  })
    .requiredOption("--test", "send a test notification to every destination")
    .addOption(createConfigOption())
    .addOption(createJsonOption());

  addCommand({
    usage: "host",
    summary: "run the agents that a scheduler launches through a broker",
    examples: ["citrine host --broker stomp://mq:61613 --application billing --name web1 --agents ./agents.mjs"],
    load: () => import("../commands/service/host.ts"),
  })
    .requiredOption("--broker <url>", "stomp://… or amqp://…")
    .requiredOption("--application <id>", "the application that launches are addressed to")
    .requiredOption("--name <server>", "this server's name in pools")
    .requiredOption("--agents <module>", "a module whose default export maps each agentId to a function")
    .option("--concurrency <n>", "the maximum number of concurrent scheduled ANY launches (default: 1)")
    .option("--lease <duration>", "the time without a heartbeat after which this host is lost (default: 15s)")
    .option("--grace <duration>", "how long a shutdown waits for running agents (default: 30s)")
    .option("--tls-ca <file>", "the certificates to trust, as PEM")
    .option("--tls-cert <file>", "this host's certificate, as PEM")
    .option("--tls-key <file>", "the private key of that certificate, as PEM");
}
