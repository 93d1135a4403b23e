import { expect } from "chai";
import { compileCron } from "../../lib/time/cron/cron.ts";
import { resolveMisfire } from "../../lib/time/schedule/misfire.ts";
import { fireTimes } from "../../lib/time/schedule/occurrences.ts";
import {
  captureError,
  createStoredTrigger,
  formatIso,
  listFireTimesAfterMisfire,
  parseMs,
  readConformanceCases,
} from "./support.ts";

describe("fire times recorded from Quartz", () => {
  const counts = { cron: 8, "cron-dst": 8, simple: 12, "calendar-interval": 12, "daily-interval": 12, calendars: 12 };
  for (const [file, count] of Object.entries(counts)) {
    it(`match in ${file}`, () => {
      for (const { id, trigger, after, calendar, expect: times } of readConformanceCases(file)) {
        expect(fireTimes(trigger, { count, after, calendar }).map(formatIso), id).to.deep.equal(times.map(formatIso));
      }
    });
  }

  it("match in misfire", () => {
    for (const { id, trigger, firedBefore, now, expect: times } of readConformanceCases("misfire")) {
      const { schedule, anchor, due } = createStoredTrigger(trigger, firedBefore);
      const outcome = resolveMisfire(schedule, anchor, due, parseMs(now), undefined, 1000);
      expect(listFireTimesAfterMisfire(schedule, outcome, 6), id).to.deep.equal(times.map(formatIso));
    }
  });

  it("reject everything in cron-invalid", () => {
    for (const { cron, why } of readConformanceCases("cron-invalid")) {
      expect(captureError(() => compileCron(cron, "UTC")).code, `${cron}: ${why}`).to.equal("INVALID_CRON");
    }
  });
});
