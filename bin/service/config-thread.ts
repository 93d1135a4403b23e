// Reads a config on a worker thread, so that reloading a large one does not block firing.

import { deserialize, serialize } from "node:v8";
import { forEachYielding } from "../../lib/common/iteration.ts";
import { WorkerExecutor } from "../../lib/state-agent/worker-executor.ts";
import { type ReadOptions, readConfig } from "../config.ts";
import type { ServiceConfig } from "./literal-secrets.ts";
import { resolveThreadModule } from "./thread-modules.ts";

const CHUNK_SIZE = 2000;

/** Deserializing one large message would block the event loop, so the long arrays are sent in chunks. */
interface ChunkedConfig {
  rest: ServiceConfig;
  jobs: Uint8Array[];
  triggers: Uint8Array[];
}

export async function readConfigOnThread({
  config,
  classes,
  contents,
  environment,
}: ReadOptions): Promise<ServiceConfig> {
  const thread = new WorkerExecutor({ threads: 1 });
  const read = thread.createAction({ module: resolveThreadModule("config-thread"), export: readChunkedConfig.name });
  const { rest, jobs, triggers } = (await read({ config, classes, contents, environment }).finally(() =>
    thread.close(),
  )) as ChunkedConfig;
  return {
    ...rest,
    definitions: {
      ...rest.definitions,
      jobs: await deserializeChunks(jobs),
      triggers: await deserializeChunks(triggers),
    },
  };
}

/** Runs on the worker thread. */
export async function readChunkedConfig(options: ReadOptions): Promise<ChunkedConfig> {
  const config = await readConfig(options);
  const { jobs, triggers, calendars } = config.definitions;
  const rest = { ...config, definitions: { jobs: [], triggers: [], calendars } };
  return { rest, jobs: serializeChunks(jobs), triggers: serializeChunks(triggers) };
}

function serializeChunks(items: readonly unknown[]): Uint8Array[] {
  return Array.from({ length: Math.ceil(items.length / CHUNK_SIZE) }, (_, index) =>
    serialize(items.slice(index * CHUNK_SIZE, (index + 1) * CHUNK_SIZE)),
  );
}

async function deserializeChunks<T>(chunks: readonly Uint8Array[]): Promise<T[]> {
  const items: T[] = [];
  await forEachYielding(chunks, (chunk) => items.push(...deserialize(chunk)), 1);
  return items;
}
