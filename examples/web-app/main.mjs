// Runs the web server and the worker in one process.
import { once } from "node:events";
import { Scheduler } from "citrine-scheduler";
import { FileStore } from "citrine-scheduler/stores";
import { createWebServer } from "./server.mjs";
import { services } from "./services.mjs";
import { startWorker } from "./worker.mjs";

await using scheduler = await Scheduler.open({ store: new FileStore("state") });
await startWorker(scheduler, services);
await using server = createWebServer(scheduler);
await once(server.listen(process.env.PORT ?? 3000, "127.0.0.1"), "listening");
console.log(`On port ${server.address().port}`);
await Promise.race([once(process, "SIGINT"), once(process, "SIGTERM")]);
