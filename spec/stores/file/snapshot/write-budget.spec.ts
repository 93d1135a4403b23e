import { mock } from "node:test";
import { expect } from "chai";
import { FakeDisk } from "../fake-disk.ts";
import { addTriggers, commitChanges, createTrigger, openExclusiveStore, readText, STATE_FILE } from "../support.ts";

const SECONDS_PER_DAY = 86_400;

describe("The snapshot write budget", () => {
  let disk: FakeDisk;
  let store: Awaited<ReturnType<typeof openExclusiveStore>>;
  let now: number;
  let writtenBytes: { journal: number; snapshots: number };

  beforeEach(async () => {
    now = 0;
    mock.timers.enable({ apis: ["setTimeout"] });
    Object.defineProperty(performance, "now", { value: () => now, configurable: true });
    disk = new FakeDisk();
    const create = disk.create.bind(disk);
    writtenBytes = { journal: 0, snapshots: 0 };
    disk.create = async (path) => {
      const file = await create(path);
      const write = (bytes, position) => {
        writtenBytes[path.endsWith(".jnl") ? "journal" : "snapshots"] += bytes.length;
        return file.write(bytes, position);
      };
      return { ...file, write };
    };
    store = await openExclusiveStore(disk);
  });

  afterEach(() => {
    mock.timers.reset();
    delete performance.now;
    return store.close();
  });

  async function runForSeconds(seconds: number, eachSecond = (_second: number): unknown => {}) {
    writtenBytes = { journal: 0, snapshots: 0 };
    for (let second = 0; second < seconds; second++) {
      await eachSecond(second);
      now += 1000;
      mock.timers.tick(1000);
      await store.owner.snapshots.waitUntilIdle();
    }
  }

  function putTriggers(count: number, dataLength: number) {
    return commitChanges(store, (changeSet) => {
      for (let index = 0; index < count; index++) {
        const definition = { ...createTrigger("").definition, data: `"${"x".repeat(dataLength)}"` };
        changeSet.put("triggers", createTrigger(`t${index}`, { definition }));
      }
    });
  }

  for (const [dataLength, seconds] of [
    [0, 60],
    [2000, 180],
  ]) {
    it(`is about 5 GB a day for one commit a second beside 1,000 triggers with ${dataLength} bytes of data`, async () => {
      await putTriggers(1000, dataLength);
      await runForSeconds(10, () => addTriggers(store, "tick"));
      await runForSeconds(seconds, () => addTriggers(store, "tick"));
      expect((writtenBytes.snapshots / seconds) * SECONDS_PER_DAY).to.be.within(3.5e9, 5.5e9);
    });
  }

  it("is twice the journal's volume if that is more", async () => {
    await putTriggers(100, 10_000);
    await runForSeconds(40, () => putTriggers(10, 10_000));
    expect(writtenBytes.snapshots / writtenBytes.journal).to.be.within(1.5, 2.3);
  });

  it("lets a change after an idle period reach state.xml within 2 s", async () => {
    await putTriggers(1000, 0);
    await runForSeconds(20, () => addTriggers(store, "tick"));
    await runForSeconds(10);
    await addTriggers(store, "after-idle");
    await runForSeconds(2);
    expect(readText(disk, STATE_FILE)).to.include('name="after-idle"');
  });

  it("never delays the snapshots of a store with a few triggers", async () => {
    await runForSeconds(60, async (second) => {
      if (second > 0) expect(readText(disk, STATE_FILE)).to.include(`name="t${second - 1}"`);
      await addTriggers(store, `t${second}`);
    });
  });
});
