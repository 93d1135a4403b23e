import { type Resumable, runToCompletion } from "../common/iteration.ts";
import type { ChangeSet } from "./change-set.ts";
import type { Decide, RecordView, ResumableDecide, Transactor } from "./store.ts";

export type ResumableTransition<R> = (changeSet: ChangeSet) => Resumable<R>;

/** `execute` must pass its argument to `store.transact`, or call it in `store.read`. See `Transactor.speculate`. */
export async function runSpeculatively<R>(
  store: Transactor,
  compute: ResumableDecide<R>,
  execute: (decide: Decide<R>) => Promise<R>,
): Promise<R> {
  await using speculation = await store.speculate?.(compute);
  return await execute(speculation?.decide ?? ((view) => runToCompletion(compute(view))));
}

export function readSpeculatively<R>(store: Transactor, query: (view: RecordView) => Resumable<R>): Promise<R> {
  return runSpeculatively(
    store,
    function* (view) {
      return { writes: undefined, result: yield* query(view) };
    },
    (decide) => store.read((view) => decide(view).result),
  );
}
