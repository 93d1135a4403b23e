// Bundled by bundle.spec.ts. It prints what each part returned, and exits after its own SIGTERM handler has closed it.
import { createServer } from "node:http";
import { resolve } from "node:path";
import { Scheduler, StateAgent, WorkerExecutor } from "citrine-scheduler";
import { createAdmin } from "citrine-scheduler/admin";
import { commandHandler, httpHandler, moduleHandler } from "citrine-scheduler/jobs";
import { FileStore } from "citrine-scheduler/stores";
import { PostgresStore } from "citrine-scheduler/stores/postgres";

const [kind, url] = process.argv.slice(2);
const createStore = () =>
  kind === "postgres" ? new PostgresStore(url) : new FileStore("state", { shared: kind === "shared" });
const handlers = { command: commandHandler, http: httpHandler, module: moduleHandler };

async function main() {
  const server = createServer((_request, response) => response.end("ok")).listen(0, "127.0.0.1");
  const first = await Scheduler.open({ store: createStore() });
  await first.apply({
    jobs: [
      { name: "command", handler: "command", options: { command: "true" } },
      { name: "http", handler: "http", options: { url: `http://127.0.0.1:${server.address().port}/` } },
      { name: "module", handler: "module", options: { path: resolve("job.mjs") } },
      { name: "thread", handler: "module", options: { path: resolve("job.mjs"), worker: true } },
    ],
    triggers: [{ name: "t", job: "command", cron: "*/5 2 1 1 *" }],
  });
  // A shared directory then has an owner and a client. The other stores are reopened.
  if (kind !== "shared") await first.close();
  const scheduler = await Scheduler.open({ store: createStore(), handlers, lease: "1s" });
  await scheduler.start();

  const output = { meaning: (await scheduler.explain("t")).meaning };
  for (const job of ["command", "http", "module", "thread"]) {
    const id = await scheduler.enqueue(job);
    output[job] = await scheduler.waitForResult(id).then(
      () => "succeeded",
      (error) => error.cause.code,
    );
  }
  const agent = new StateAgent(0).sendVia(new WorkerExecutor(), { module: resolve("job.mjs") });
  await agent.settled();
  output.agent = agent.value;
  const admin = createAdmin({ scheduler, token: "0123456789abcdef0123456789abcdef" });
  output.page = (await admin(new Request("http://localhost/main.js"))).status;

  process.once("SIGTERM", async () => {
    server.close();
    await scheduler.close();
    await first.close();
    console.log(JSON.stringify(output));
  });
  process.kill(process.pid, "SIGTERM");
}

void main();
