// Runs the worker beside web-cluster.mjs. Any number of copies can run at once.
import { once } from "node:events";
import { Scheduler } from "citrine-scheduler";
import { FileStore } from "citrine-scheduler/stores";
import { services } from "./services.mjs";
import { startWorker } from "./worker.mjs";

const stopRequested = Promise.race([once(process, "SIGINT"), once(process, "SIGTERM")]);
await using scheduler = await Scheduler.open({ store: new FileStore("state", { shared: true }) });
await startWorker(scheduler, services);
console.log("Working");
await stopRequested;
