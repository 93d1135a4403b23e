import fs from "node:fs";
import { join } from "node:path";
import { mock } from "node:test";
import { expect } from "chai";
import { silentLogger } from "../../../lib/common/logger.ts";
import { lockDirectory } from "../../../stores/file/ownership/lock.ts";
import { createTempDirectory } from "../../support/temp.ts";

/** Acquires the lock and starts a heartbeat. Its `stat` call stays pending until the spec calls `completeStat`. */
async function lockWithPendingHeartbeat(directory: string) {
  const losses: Error[] = [];
  const stat = mock.method(fs, "stat");
  const utimes = mock.method(fs, "utimes");
  const timers = mock.method(globalThis, "setTimeout");
  const lock = await lockDirectory(directory, { logger: silentLogger, onCompromised: (cause) => losses.push(cause) });
  const heartbeat = timers.mock.calls.findLast((call) => call.arguments[1] === 2000);
  clearTimeout(heartbeat.result);
  utimes.mock.resetCalls();
  stat.mock.mockImplementationOnce(() => {});
  heartbeat.arguments[0]();
  const completeStat = stat.mock.calls.at(-1).arguments.at(-1);
  return {
    lock,
    losses,
    completeStat,
    countUtimesCalls: () => utimes.mock.callCount(),
    lockStats: fs.statSync(join(directory, "lock")),
  };
}

describe("A lock's heartbeat", () => {
  afterEach(() => mock.restoreAll());

  it("reports no loss if the lock is released while it is in flight", async () => {
    const { lock, losses, completeStat } = await lockWithPendingHeartbeat(createTempDirectory());
    const releasing = lock[Symbol.asyncDispose]();
    await new Promise(setImmediate);
    completeStat(Object.assign(new Error("Gone"), { code: "ENOENT" }));
    await releasing;
    expect(losses).to.eql([]);
  });

  it("does not update the lock of an owner that took over meanwhile", async () => {
    const directory = createTempDirectory();
    const { lock, losses, completeStat, countUtimesCalls, lockStats } = await lockWithPendingHeartbeat(directory);
    fs.rmSync(join(directory, "lock"), { recursive: true });
    const next = await lockDirectory(directory, { logger: silentLogger, onCompromised: expect.fail });
    const before = countUtimesCalls();
    completeStat(null, lockStats);
    expect([countUtimesCalls() - before, losses.length]).to.eql([0, 1]);
    await Promise.all([lock[Symbol.asyncDispose](), next[Symbol.asyncDispose]()]);
  });

  it("reports no loss if the lock was touched, and keeps updating it", async () => {
    const directory = createTempDirectory();
    const { lock, losses, completeStat, countUtimesCalls } = await lockWithPendingHeartbeat(directory);
    fs.writeFileSync(join(directory, "lock", "stray"), "");
    fs.utimesSync(join(directory, "lock"), 1, 1);
    completeStat(null, fs.statSync(join(directory, "lock")));
    await lock[Symbol.asyncDispose]();
    expect([countUtimesCalls(), losses]).to.eql([1, []]);
  });

  it("does not report a disk error as a loss", async () => {
    const directory = createTempDirectory();
    const { lock, losses, completeStat, lockStats } = await lockWithPendingHeartbeat(directory);
    // A symlink to itself fails with ELOOP, not ENOENT.
    const token = join(directory, "lock", fs.readdirSync(join(directory, "lock"))[0]);
    fs.rmSync(token);
    fs.symlinkSync(token, token);
    completeStat(null, lockStats);
    await lock[Symbol.asyncDispose]();
    expect(losses).to.eql([]);
  });

  it("finishes before the lock is released", async () => {
    const directory = createTempDirectory();
    const { lock, completeStat, lockStats } = await lockWithPendingHeartbeat(directory);
    fs.utimes.mock.mockImplementationOnce(() => {});
    completeStat(null, lockStats);
    const releasing = lock[Symbol.asyncDispose]();
    await new Promise(setImmediate);
    expect(fs.readdirSync(directory)).to.eql(["lock"]);
    fs.utimes.mock.calls.at(-1).arguments.at(-1)(null);
    await releasing;
    expect(fs.readdirSync(directory)).to.eql([]);
  });
});
