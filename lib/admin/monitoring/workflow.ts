import { fromJsonText } from "../../model/json.ts";
import { toKey } from "../../model/keys.ts";
import { getFireState, toDate } from "../../model/to-info.ts";
import type { RecordView } from "../../store/store.ts";
import { findFire } from "../../transitions/lookups.ts";
import { listUpstreamIds } from "../../transitions/workflows/dependencies.ts";

const MAX_GRAPH_FIRES = 60;
/** For each fire and direction. */
const MAX_NEIGHBOURS = 20;
/** Each level costs PostgreSQL round trips. */
const MAX_GRAPH_DEPTH = 12;
const MAX_STEPS = 200;

function describeFire(view: RecordView, id: string) {
  const fire = findFire(view, id);
  return {
    id,
    trigger: fire && toKey(fire.trigger),
    state: fire ? getFireState(fire) : view.get("upstreamResults", id)?.state,
  };
}

/** Returns the fires that edges in either direction connect to fire `id`, nearest first. */
function readGraph(view: RecordView, id: string) {
  const ids = new Set([id]);
  const upstreamIdsById = new Map<string, Set<string>>();
  let more = false;
  let level = [id];
  for (let depth = 0; level.length > 0; depth++) {
    const edges = level.flatMap((each) => {
      const fire = findFire(view, each);
      const lists = [
        (fire ? listUpstreamIds(view, fire, MAX_NEIGHBOURS + 1) : []).map((upstream) => ({
          upstream,
          dependant: each,
        })),
        view.find("dependenciesByUpstream", each, MAX_NEIGHBOURS + 1),
      ];
      more ||= lists.some(({ length }) => length > MAX_NEIGHBOURS);
      return lists.flatMap((list) => list.slice(0, MAX_NEIGHBOURS));
    });
    level = [];
    for (const { upstream, dependant } of edges) {
      const neighbour = ids.has(upstream) ? dependant : upstream;
      if (!ids.has(neighbour)) {
        if (ids.size === MAX_GRAPH_FIRES || depth === MAX_GRAPH_DEPTH) {
          more = true;
          continue;
        }
        ids.add(neighbour);
        level.push(neighbour);
      }
      upstreamIdsById.getOrInsertComputed(dependant, () => new Set()).add(upstream);
    }
  }
  const fires = [...ids].map((each) => ({
    ...describeFire(view, each),
    dependsOn: [...(upstreamIdsById.get(each) ?? [])],
  }));
  return { fires, more };
}

/** Returns the retained steps and the dependency graph of fire `id`. */
export function readWorkflow(view: RecordView, id: string) {
  const steps = view.find("stepsByFire", id, MAX_STEPS + 1);
  const { fires, more } = readGraph(view, id);
  return {
    steps: steps
      .slice(0, MAX_STEPS)
      .map(({ name, result, wakeAt }) => ({ name, result: fromJsonText(result), wakeAt: toDate(wakeAt) })),
    fires,
    more: more || steps.length > MAX_STEPS,
  };
}
