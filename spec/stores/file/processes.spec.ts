import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import {
  chownSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  statSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect } from "chai";
import { verifyFolder } from "../../../stores/index.ts";
import { createTempDirectory } from "../../support/temp.ts";
import { captureRejection } from "../../support/test-context.ts";
import { waitUntil } from "../../support/wait-until.ts";
import { addTriggers, listStoredTriggerIds, listTriggerIds, openStore } from "./support.ts";

const CHILD_SCRIPT = fileURLToPath(new URL("child.mjs", import.meta.url));
const runningChildren = new Set<ChildProcess>();

function startChild(options: object, limits = "") {
  const command = [process.execPath, CHILD_SCRIPT, JSON.stringify(options)];
  const child = spawn("sh", ["-c", `${limits}exec "$@"`, "sh", ...command], { stdio: ["ignore", "pipe", "inherit"] });
  runningChildren.add(child);
  let output = "";
  child.stdout.on("data", (text) => {
    output += text;
  });
  const exited = once(child, "close").finally(() => runningChildren.delete(child));
  const getEvents = (event: string) =>
    output
      .split("\n")
      .slice(0, -1)
      .flatMap((line) => JSON.parse(line)[event] ?? []);
  return {
    child,
    getEvents,
    waitForEvent: (event: string, count = 1) => waitUntil(`"${event}"`, () => getEvents(event).length >= count),
    stop: (signal: NodeJS.Signals) => child.kill(signal) && exited,
  };
}

describe("FileStore with real processes", () => {
  let directory: string;

  beforeEach(() => {
    directory = join(createTempDirectory(), "state");
  });

  afterEach(() => {
    for (const child of runningChildren) child.kill("SIGKILL");
  });

  it("loses nothing to kill -9 under load, and restarts without waiting for the lock to time out", async () => {
    const acknowledged: string[] = [];
    for (let round = 0; round < 3; round++) {
      const owner = startChild({ directory, tag: `r${round}`, writerCount: 8, lockTimeout: 3_600_000 });
      await owner.waitForEvent("acknowledged", 100);
      const seen = owner.getEvents("acknowledged");
      expect(await listStoredTriggerIds(directory)).to.include.members(seen);
      await owner.stop("SIGKILL");
      acknowledged.push(...owner.getEvents("acknowledged"));
    }
    const stored = new Set(await listStoredTriggerIds(directory));
    expect(acknowledged.filter((name) => !stored.has(name))).to.deep.equal([]);
    expect((await verifyFolder(directory)).ok).to.equal(true);
  });

  it("grants a dead owner's lock to one of eight racing processes, and reports its pid to the others", async () => {
    const dead = startChild({ directory });
    await dead.waitForEvent("opened");
    await dead.stop("SIGKILL");
    const racers = Array.from({ length: 8 }, (_, index) => startChild({ directory, tag: `p${index}`, writerCount: 1 }));
    await waitUntil("the race to end", () =>
      racers.every(({ getEvents }) => getEvents("acknowledged").length + getEvents("rejected").length),
    );
    const [winner, ...others] = racers.filter(({ getEvents }) => getEvents("opened").length > 0);
    expect(others).to.deep.equal([]);
    for (const message of racers.flatMap(({ getEvents }) => getEvents("rejected"))) {
      expect(message).to.include(`process ${winner.child.pid} on`);
    }
    await winner.stop("SIGTERM");
    expect([winner.getEvents("failed"), winner.getEvents("closed")]).to.deep.equal([[], [true]]);
  });

  it("fails over to a standby when the owner is suspended, and fences the owner when it resumes", async () => {
    const owner = startChild({ directory, tag: "old", writerCount: 4, lockTimeout: 3000 });
    await owner.waitForEvent("acknowledged", 20);
    owner.child.kill("SIGSTOP");
    const newOwner = await openStore(directory, { waitForLock: true, lockTimeout: 3000 });
    const inherited = await listTriggerIds(newOwner);
    const fires = [
      ...(await newOwner.list("fires")).map(({ id }) => id),
      ...(await newOwner.listHistory({ limit: 1e6 })).map(({ fire }) => fire),
    ];
    owner.child.kill("SIGCONT");
    await owner.waitForEvent("failed", 4);
    await owner.stop("SIGTERM");
    expect(owner.getEvents("failed").map(({ code }) => code)).to.include("STORE_LOST");
    expect(inherited).to.include.members(owner.getEvents("acknowledged"));
    expect(fires).to.include.members(owner.getEvents("fired"));
    expect((await captureRejection(openStore(directory))).message).to.include(`process ${process.pid} on`);
    await addTriggers(newOwner, "new");
    await newOwner.close();
    expect(await listStoredTriggerIds(directory)).to.deep.equal(["new", ...inherited]);
  });

  it("reports a file-size limit to the caller, continues, and stores exactly what it acknowledged", async () => {
    const owner = startChild({ directory, tag: "t", writerCount: 1, padding: 1000 }, "ulimit -f 64; ");
    await owner.waitForEvent("failed");
    await owner.waitForEvent("acknowledged", owner.getEvents("acknowledged").length + 1);
    await owner.stop("SIGTERM");
    expect(owner.getEvents("failed")[0].code).to.equal("STORE_WRITE_FAILED");
    expect(await listStoredTriggerIds(directory)).to.have.members(owner.getEvents("acknowledged"));
  });

  it("does not interfere with an application's SIGTERM handler, and keeps its files private", async () => {
    const owner = startChild({ directory });
    await owner.waitForEvent("opened");
    const files = [".", ...readdirSync(directory, { recursive: true, encoding: "utf8" })];
    expect(files.filter((file) => statSync(join(directory, file)).mode & 0o077)).to.deep.equal([]);
    expect(await owner.stop("SIGTERM")).to.deep.equal([0, null]);
    expect([owner.getEvents("closed"), readdirSync(directory).sort()]).to.deep.equal([
      [true],
      ["archive", "journal", "state.xml"],
    ]);
  });
});

describe("FileStore's lock", () => {
  let directory: string;
  let lock: string;

  beforeEach(() => {
    directory = createTempDirectory();
    lock = join(directory, "lock");
  });

  /** Writes a lock with this process's identity and `overrides`. */
  async function writeLock(overrides: object) {
    const store = await openStore(directory);
    const owner = JSON.parse(readFileSync(join(lock, readdirSync(lock)[0]), "utf8"));
    await store.close();
    mkdirSync(lock);
    writeFileSync(join(lock, "1-left.json"), JSON.stringify({ ...owner, ...overrides }));
  }

  it("rejects a second store in the same process, and passes to a waiting one on close", async () => {
    const first = await openStore(directory);
    expect((await captureRejection(openStore(directory))).code).to.equal("STORE_LOCKED");
    const waiting = openStore(directory, { waitForLock: true });
    await addTriggers(first, "a");
    await first.close();
    const second = await waiting;
    expect(await listTriggerIds(second)).to.deep.equal(["a"]);
    await second.close();
  });

  it("is released at the end of an await using block", async () => {
    {
      await using store = await openStore(directory);
      await addTriggers(store, "a");
    }
    expect(readdirSync(directory)).not.to.include("lock");
    expect(readFileSync(join(directory, "state.xml"), "utf8"))
      .to.include('closed="true"')
      .and.to.include('name="a"');
  });

  it("ignores stray files: it still names its owner, and is released", async () => {
    const store = await openStore(directory);
    writeFileSync(join(lock, ".DS_Store"), "");
    mkdirSync(join(lock, "@eaDir/thumbnails"), { recursive: true });
    expect((await captureRejection(openStore(directory))).message).to.include(`process ${process.pid} on`);
    await store.close();
    expect(readdirSync(directory)).not.to.include("lock");
  });

  it("is free if it contains only a stray file", async () => {
    mkdirSync(lock);
    writeFileSync(join(lock, "notes.json"), "{}");
    await using store = await openStore(directory);
    expect(store.recorded.logs).to.deep.equal([]);
  });

  it("stops waiting when the signal aborts", async () => {
    const first = await openStore(directory);
    const controller = new AbortController();
    const waiting = captureRejection(openStore(directory, { waitForLock: true, signal: controller.signal }));
    controller.abort();
    expect(await waiting).to.equal(controller.signal.reason);
    await first.close();
  });

  it("is taken over without waiting if its process id now belongs to another process", async function () {
    if (process.platform !== "linux") this.skip();
    await writeLock({ started: "1" });
    await using store = await openStore(directory, { lockTimeout: Temporal.Duration.from({ hours: 1 }) });
    expect(store.recorded.logs).to.have.length(1);
    expect(store.recorded.logs[0])
      .to.match(/^warn: /)
      .and.to.include(`process ${process.pid}`);
  });

  it("expires if a killed container with the same process id left it, even with an mtime in the future", async () => {
    await writeLock({ scope: "another container", timeoutMs: 2000 });
    utimesSync(lock, new Date(2100, 0), new Date(2100, 0));
    // The lock's own timeout applies.
    const store = await openStore(directory, { lockTimeout: "1h" });
    expect(store.recorded.logs.join("\n")).to.match(/^info: .*process \d+.*\nwarn: .*process \d+/);
    await store.close();
  });

  it("is respected while another host sends heartbeats", async () => {
    await writeLock({ scope: "elsewhere", host: "db2", pid: 1 });
    const heartbeat = setInterval(() => utimesSync(lock, new Date(), new Date()), 20);
    const error = await captureRejection(openStore(directory)).finally(() => clearInterval(heartbeat));
    expect(error.message).to.include("process 1 on db2");
  });

  it("is respected while a host whose clock is behind sends heartbeats", async () => {
    await writeLock({ scope: "elsewhere" });
    const touchLock = () => utimesSync(lock, new Date(), new Date(Date.now() - 3_600_000));
    touchLock();
    const heartbeat = setInterval(touchLock, 20);
    expect((await captureRejection(openStore(directory)).finally(() => clearInterval(heartbeat))).code).to.equal(
      "STORE_LOCKED",
    );
  });

  it("reports the path if a directory is expected and a file is found", async () => {
    writeFileSync(lock, "");
    for (const attempt of [
      () => openStore(directory),
      () => openStore(lock),
      () => listStoredTriggerIds(lock),
      () => verifyFolder(lock),
    ]) {
      const { code, message } = await captureRejection(attempt());
      expect(`${code} ${message}`)
        .to.match(/^STORE_(READ|WRITE)_FAILED/)
        .and.to.include(lock);
    }
  });

  it("assigns files that root creates to the directory's owner", async function () {
    if (process.geteuid?.() !== 0) this.skip();
    chownSync(directory, 1234, 1234);
    await (await openStore(directory)).close();
    const files = readdirSync(directory, { recursive: true, encoding: "utf8" });
    expect([...new Set(files.map((file) => statSync(join(directory, file)).uid))]).to.deep.equal([1234]);
  });

  it("is lost when the directory is moved", async () => {
    const store = await openStore(directory);
    renameSync(directory, `${directory}-moved`);
    expect((await captureRejection(addTriggers(store, "a"))).code).to.equal("STORE_LOST");
    await store.close();
  });

  it("is not acquired by a read-only store, which creates no directory either", async () => {
    expect([await listStoredTriggerIds(join(directory, "none")), readdirSync(directory)]).to.deep.equal([[], []]);
  });
});
