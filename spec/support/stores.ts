import { describeClocks } from "../contract/clocks.ts";
import { describeDeclaring } from "../contract/declaring.ts";
import { describeFiring } from "../contract/firing.ts";
import { describeJobs } from "../contract/jobs.ts";
import { describeModel } from "../contract/model.ts";
import { describeNotifications } from "../contract/notifications.ts";
import { describePausing } from "../contract/pausing.ts";
import { describeEnqueue } from "../contract/queue/enqueue.ts";
import { describeFinishedFires } from "../contract/queue/finished-fires.ts";
import { describeLimits } from "../contract/queue/limits.ts";
import { describeQueueModel } from "../contract/queue/model.ts";
import { describePrefetch } from "../contract/queue/prefetch.ts";
import { describeSlots } from "../contract/queue/slots.ts";
import { describeRecords } from "../contract/records.ts";
import { describeRedeploys } from "../contract/redeploys.ts";
import { describeRunLogs } from "../contract/run-logs.ts";
import { describeRuns } from "../contract/runs.ts";
import { describeSchedules } from "../contract/schedules.ts";
import { describeDependencies } from "../contract/workflows/dependencies.ts";
import { describeSteps } from "../contract/workflows/steps.ts";
import { closeTestContexts, createTestContext } from "./test-context.ts";

const SUITES = [
  describeFiring,
  describeClocks,
  describeNotifications,
  describeDeclaring,
  describeRedeploys,
  describePausing,
  describeSchedules,
  describeRuns,
  describeJobs,
  describeEnqueue,
  describeFinishedFires,
  describeLimits,
  describeSlots,
  describePrefetch,
  describeRunLogs,
  describeDependencies,
  describeSteps,
];

/** What every store must pass. `createFactory` returns a function that creates stores on the same, initially empty, data. */
export function describeStoreContract(name: string, createFactory) {
  describe(`the ${name} store`, () => {
    afterEach(closeTestContexts);
    describeRecords(createFactory);
    for (const describeSuite of SUITES) describeSuite((options) => createTestContext(createFactory, options));
    describeModel(createFactory);
    describeQueueModel(createFactory);
  });
}
