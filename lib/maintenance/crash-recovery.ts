import type { Runtime } from "../runtime/runtime.ts";
import { recoverOrphanedFires } from "../transitions/cluster/lease.ts";
import type { MaintenanceService } from "../worker/services.ts";

/** On a store without leases, recovers at start-up the fires that the previous process left running. */
export function createCrashRecovery(runtime: Runtime): MaintenanceService {
  return {
    async start() {
      const runs = await runtime.commit((changeSet, view) => recoverOrphanedFires(changeSet, view, runtime.node));
      if (runs > 0) runtime.settings.logger.warn({ runs }, "Recovered runs that the previous process left unfinished");
    },
  };
}
