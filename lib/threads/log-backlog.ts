const MAX_BACKLOG_LENGTH = 1024 * 1024;
const MESSAGE_OVERHEAD_LENGTH = 1024;

const getQueuedLength = (text: string): number => Math.min(MAX_BACKLOG_LENGTH, text.length + MESSAGE_OVERHEAD_LENGTH);

/** Counts a thread's unread `fire.log` messages in shared memory, since a MessagePort has no backpressure. */
export type LogBacklog = Int32Array<SharedArrayBuffer>;

export const createLogBacklog = (): LogBacklog => new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));

/** Call on the worker thread before sending `text`. Blocks while the main thread is too far behind. */
export function addToBacklog(backlog: LogBacklog, text: string): void {
  for (let size = Atomics.load(backlog, 0); size > MAX_BACKLOG_LENGTH; size = Atomics.load(backlog, 0))
    Atomics.wait(backlog, 0, size);
  Atomics.add(backlog, 0, getQueuedLength(text));
}

export function removeFromBacklog(backlog: LogBacklog, text: string): void {
  if (Atomics.sub(backlog, 0, getQueuedLength(text)) - getQueuedLength(text) <= MAX_BACKLOG_LENGTH / 2)
    Atomics.notify(backlog, 0);
}
