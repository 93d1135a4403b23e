import { Worker, type WorkerOptions } from "node:worker_threads";

/** Starts a thread from an `#embedded/…` module with one file. It needs no file on disk, so it works in a bundle. */
export function startEmbeddedThread(files: Readonly<Record<string, string>>, options: WorkerOptions): Worker {
  const [name, source] = Object.entries(files)[0] as [string, string];
  // Without sourceURL, each frame of a stack trace would contain the entire source.
  const url = `data:text/javascript,${encodeURIComponent(`${source}\n//# sourceURL=citrine:${name}`)}`;
  return new Worker(new URL(url), options);
}
