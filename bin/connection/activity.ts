import type { SchedulerApi } from "../../lib/client/api.ts";
import type { FireInfo, NodeInfo } from "../../lib/model/info.ts";
import { paginate } from "./pagination.ts";

export async function listRunningFires(scheduler: SchedulerApi): Promise<FireInfo[]> {
  return (await Array.fromAsync(paginate((page) => scheduler.listFires({ ...page, state: "running" })))).flat();
}

export async function listLiveNodes(scheduler: SchedulerApi): Promise<NodeInfo[]> {
  return (await scheduler.nodes()).filter((node) => node.leaseUntil.getTime() > Date.now());
}
