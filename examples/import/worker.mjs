import { join } from "node:path";
import { Scheduler } from "citrine-scheduler";
import { FileStore } from "citrine-scheduler/stores";
import { finishImport, importPart } from "./jobs.mjs";

const store = new FileStore(join(process.argv[2], "state"), { shared: true });
const scheduler = await Scheduler.open({ store, jobs: [importPart, finishImport], concurrency: 2, lease: "2s" });
await scheduler.start();
