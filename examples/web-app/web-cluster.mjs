// Runs the web server in several processes. SIGHUP replaces them one at a time; SIGINT and SIGTERM stop them.
import cluster from "node:cluster";
import { once } from "node:events";
import { Scheduler } from "citrine-scheduler";
import { FileStore } from "citrine-scheduler/stores";
import { jobs } from "./jobs.mjs";
import { createWebServer } from "./server.mjs";

const PROCESS_COUNT = 2;

async function startWebProcess() {
  const [{ port }] = await once(cluster.fork(), "listening");
  return port;
}

async function restartWebProcesses() {
  for (const old of Object.values(cluster.workers)) {
    await startWebProcess();
    await once(old.disconnect(), "exit");
  }
  console.log("Restarted");
}

if (cluster.isPrimary) {
  const [port] = await Promise.all(Array.from({ length: PROCESS_COUNT }, startWebProcess));
  let lastAction = Promise.resolve();
  const runInOrder = (action) => () => {
    lastAction = lastAction.then(action);
  };
  const stop = runInOrder(() => cluster.disconnect());
  process.on("SIGHUP", runInOrder(restartWebProcesses)).on("SIGINT", stop).on("SIGTERM", stop);
  console.log(`On port ${port}`);
} else {
  // A terminal sends Ctrl-C to every process, and the primary then stops this one.
  process.on("SIGINT", () => {});
  await using scheduler = await Scheduler.open({ store: new FileStore("state", { shared: true }) });
  // With the jobs stored, requests succeed even if no worker has run yet.
  await scheduler.apply({ jobs }, { source: "web-app" });
  createWebServer(scheduler).listen(process.env.PORT ?? 3000, "127.0.0.1");
  // The cluster module disconnects once the server has answered its last request.
  await once(process, "disconnect");
}
