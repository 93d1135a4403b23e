import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, rmSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { expect } from "chai";
import { createSocketClient } from "../../../../lib/admin/client.ts";
import { serveSocket } from "../../../../lib/admin/index.ts";
import { silentLogger } from "../../../../lib/common/logger.ts";
import { VERSION } from "../../../../lib/common/version.ts";
import { Scheduler } from "../../../../lib/index.ts";
import { Channel } from "../../../../lib/ipc/channel.ts";
import { systemDisk } from "../../../../stores/file/io/disk.ts";
import { FileStore } from "../../../../stores/index.ts";
import { createTempDirectory } from "../../../support/temp.ts";
import { captureRejection } from "../../../support/test-context.ts";
import { waitUntil } from "../../../support/wait-until.ts";

const JOB = { name: "job", handler: "work" };

describe("a shared directory", () => {
  let directory;
  let resources;
  beforeEach(() => {
    directory = createTempDirectory();
    resources = new AsyncDisposableStack();
  });
  afterEach(() => resources.disposeAsync());

  const getSocketPath = () => join(directory, "control.sock");
  const getRole = (scheduler) => scheduler.health().store.details.role;
  const open = async (storeOptions = {}, options = {}) =>
    resources.use(
      await Scheduler.open({
        store: new FileStore(directory, { shared: true, ...storeOptions }),
        logger: silentLogger,
        ...options,
      }),
    );

  /** Speaks the protocol without a store. */
  async function connectRawClient(hello = {}) {
    const socket = connect(getSocketPath());
    resources.defer(() => void socket.destroy());
    const messages = [];
    const channel = new Channel(socket, Infinity, { onMessage: (message) => messages.push(message), onClose() {} });
    const send = (message) => channel.send(JSON.stringify(message));
    send({ version: VERSION, client: "raw", ...hello });
    await waitUntil("the owner's answer", () => messages.length > 0);
    const request = (id, method, ...args) => {
      send({ id, oldestPendingId: 1, method, args });
      return waitUntil(`response ${id}`, () => messages.find((message) => message.id === id));
    };
    return { socket, messages, send, request };
  }

  /** A disk whose next journal write or sync, as `stage` selects, waits for `release`. */
  function createBlockingDisk() {
    const control = { stage: undefined, release: undefined };
    const disk = {
      ...systemDisk,
      async create(path) {
        const file = await systemDisk.create(path);
        const blockOnce = async (stage) => {
          if (control.stage !== stage || !path.endsWith(".jnl")) return;
          control.stage = undefined;
          await new Promise((resolve) => Object.assign(control, { release: resolve }));
        };
        return {
          ...file,
          write: (...input) => blockOnce("write").then(() => file.write(...input)),
          sync: (...input) => blockOnce("sync").then(() => file.sync(...input)),
        };
      },
    };
    return { disk, control };
  }

  describe("exactly once", () => {
    it("answers a resent request from its receipt, also after the owner has changed", async () => {
      const owner = await open();
      await owner.addJob(JOB);
      const successor = await open();
      const call = { name: "fireJob", args: { id: "job", token: "a" } };
      const first = await (await connectRawClient()).request(1, "commit", [call]);
      await successor.cancelFires({});
      await owner.close();
      await successor.stats();
      const second = await (await connectRawClient()).request(1, "commit", [call]);
      expect([second, (await successor.stats()).pending]).to.deep.equal([first, 0]);
      expect(first.result[0].result).to.be.a("string");
    });

    for (const stage of ["write", "sync"]) {
      it(`completes the commits of an owner that is fenced before their ${stage}`, async () => {
        const { disk, control } = createBlockingDisk();
        const fenced = await open({ disk });
        await fenced.addJob(JOB);
        control.stage = stage;
        const enqueued = Promise.all([fenced.enqueue("job"), fenced.enqueue("job")]);
        await waitUntil("the commit to reach the disk", () => control.release);
        for (const name of ["lock", "control.sock"]) rmSync(join(directory, name), { recursive: true });
        const successor = await open();
        // A second application would bring a deleted fire back.
        const deletedCount = await successor.deleteFires({ state: "pending" });
        control.release();
        await enqueued;
        expect([deletedCount, (await fenced.stats()).pending]).to.deep.equal(stage === "sync" ? [2, 0] : [0, 2]);
        expect([getRole(fenced), getRole(successor)]).to.deep.equal(["client", "owner"]);
      });
    }

    it("completes the calls of a process that is fenced during its takeover", async () => {
      const { disk, control } = createBlockingDisk();
      const [owner, fenced] = [await open(), await open({ disk })];
      control.stage = "sync";
      await owner.close();
      const added = fenced.addJob(JOB);
      await waitUntil("the takeover to reach the disk", () => control.release);
      rmSync(join(directory, "lock"), { recursive: true });
      const successor = await open();
      control.release();
      await added;
      expect([getRole(fenced), await successor.hasJob("job")]).to.deep.equal(["client", true]);
    });

    it("keeps few receipts while a client works, and none after it closes", async () => {
      const [owner, client] = [await open(), await open()];
      await client.addJob(JOB);
      for (let count = 0; count < 20; count++) await client.enqueue("job");
      expect(await owner.store.count("receipts")).to.equal(1);
      await client.close();
      await waitUntil("the deletion", async () => (await owner.store.count("receipts")) === 0);
    });
  });

  describe("a client", () => {
    it("completes a callback although the owner keeps changing what it reads", async () => {
      const [owner, client] = [await open(), await open()];
      const increment = (changeSet) => {
        const count = Number(changeSet.get("extensionRecords", "count")?.value ?? 0) + 1;
        changeSet.put("extensionRecords", { id: "count", kind: "count", value: String(count) });
        return count;
      };
      let [isWriting, ownerCount] = [true, 0];
      const writers = Array.from({ length: 4 }, async () => {
        for (; isWriting; ownerCount++) await owner.runTransition(increment);
      });
      for (let count = 0; count < 10; count++) await client.runTransition(increment);
      isWriting = false;
      await Promise.all(writers);
      expect(await owner.runTransition(increment)).to.equal(ownerCount + 11);
    });

    it("receives a long listing completely, and an error with its code and path", async () => {
      const [, client] = [await open(), await open()];
      await client.addJob(JOB);
      const ids = await client.enqueueMany(Array(1700).fill({ job: "job", data: { text: "é".repeat(1000) } }));
      expect((await client.listFires({ limit: 5000 })).items.map(({ id }) => id)).to.deep.equal(ids);
      const error = await captureRejection(client.enqueueMany([{ job: "job" }, { job: "absent" }]));
      expect(error).to.deep.include({ name: "CitrineError", code: "NOT_FOUND", path: ["fires", 1, "job"] });
    });

    it("keeps a handler's limit in this process, which depends on a job's options", async () => {
      const limit = { max: 1, description: "threads" };
      const counts = { running: 0, peak: 0 };
      const work = async () => {
        counts.peak = Math.max(counts.peak, ++counts.running);
        await new Promise((resolve) => setTimeout(resolve, 5));
        counts.running--;
      };
      work.getProcessLimit = (options) => (options?.isLimited ? limit : undefined);
      const [, client] = [await open(), await open({}, { handlers: { work } })];
      await client.addJob(["a", "b"].map((name) => ({ name, handler: "work", options: { isLimited: true } })));
      const ids = await client.enqueueMany(["a", "b", "a", "b"].map((job) => ({ job })));
      await client.start();
      await Promise.all(ids.map((id) => client.waitForResult(id)));
      expect(counts.peak).to.equal(1);
    });

    it("leaves a closed state.xml when it closes at the same time as the owner", async () => {
      const schedulers = [await open(), await open(), await open()];
      await schedulers[1].addJob(JOB);
      await Promise.all(schedulers.map((scheduler) => scheduler.close()));
      expect(readFileSync(join(directory, "state.xml"), "utf8"))
        .to.include('closed="true"')
        .and.include('name="job"');
    });

    it("closes instead of creating an empty store when the directory is deleted", async () => {
      const schedulers = [await open(), await open()];
      rmSync(directory, { recursive: true });
      await Promise.all(schedulers.map((scheduler) => scheduler.closed));
      expect([(await captureRejection(schedulers[1].stats())).code, existsSync(directory)]).to.deep.equal([
        "STORE_LOST",
        false,
      ]);
    });

    it("takes over once a full disk has space again", async () => {
      let isFull = true;
      let failureCount = 0;
      const create = (path) =>
        isFull && ++failureCount
          ? Promise.reject(Object.assign(new Error("no space"), { code: "ENOSPC" }))
          : systemDisk.create(path);
      const [owner, client] = [await open(), await open({ disk: { ...systemDisk, create } })];
      await owner.close();
      const added = client.addJob(JOB);
      await waitUntil("a failed takeover", () => failureCount > 0);
      isFull = false;
      await added;
      expect(await client.hasJob("job")).to.equal(true);
    });

    it("connects through a long path, and after the socket file was deleted", async () => {
      directory = join(directory, "long-name-".repeat(15));
      await (await open()).addJob(JOB);
      rmSync(getSocketPath());
      const client = await open();
      expect([getRole(client), await client.hasJob("job")]).to.deep.equal(["client", true]);
    });
  });

  describe("refuses", () => {
    it("a process without shared, also while it has no owner", async () => {
      await (await open()).start();
      const errors = [await captureRejection(open({ shared: false }))];
      rmSync(join(directory, "lock"), { recursive: true });
      errors.push(await captureRejection(open({ shared: false })));
      for (const { code, message } of errors) {
        expect(code).to.equal("STORE_LOCKED");
        expect(message).to.include("shared: true").and.include(String(process.pid));
      }
    });

    it("to join an owner without shared, unless it may wait for the lock", async () => {
      const owner = await open({ shared: false });
      const error = await captureRejection(open());
      expect(error.code).to.equal("STORE_LOCKED");
      expect(error.message).to.include("shared: true").and.include(String(process.pid));
      const waiting = open({ waitForLock: true });
      await owner.close();
      expect(getRole(await waiting)).to.equal("owner");
    });

    it("to join an owner on another machine", async () => {
      const lockPath = join(directory, "lock");
      mkdirSync(lockPath);
      const identity = { pid: 7, host: "far", since: "then", scope: "far other-boot pid:[1]", shared: true };
      writeFileSync(join(lockPath, "7-a.json"), JSON.stringify(identity));
      const heartbeat = setInterval(() => utimesSync(lockPath, new Date(), new Date()), 50);
      const error = await captureRejection(open()).finally(() => clearInterval(heartbeat));
      expect(error.code).to.equal("STORE_LOCKED");
      expect(error.message).to.include("far").and.include("PostgresStore");
    });

    it("another minor release, and accepts another patch release", async () => {
      await open();
      const [{ rejection }] = (await connectRawClient({ version: "99.0.0" })).messages;
      expect(rejection.code).to.equal("STORE_INCOMPATIBLE");
      expect(rejection.message).to.include("99.0.0").and.include(VERSION);
      const [handshake] = (await connectRawClient({ version: VERSION.replace(/\d+$/, "99") })).messages;
      expect(handshake.ownerPid).to.equal(process.pid);
    });
  });

  describe("the owner", () => {
    for (const [description, bytes] of Object.entries({
      "an oversized message": Buffer.from([0, 255, 255, 255]),
      "invalid JSON": Buffer.from([0, 0, 0, 2, 123, 123]),
      "a message of another type": Buffer.from("\0\0\0\x04null"),
      "invalid HTTP": Buffer.from("\x07 nonsense\r\n\r\n"),
    })) {
      it(`closes a connection that sends ${description}`, async () => {
        const owner = await open();
        await once(
          connect(getSocketPath())
            .resume()
            .end(bytes)
            .on("error", () => {}),
          "close",
        );
        expect(await (await open()).stats()).to.deep.equal(await owner.stats());
      });
    }

    it("keeps its own runs when a connection from its own process closes", async () => {
      const { promise, resolve } = Promise.withResolvers();
      const owner = await open({}, { handlers: { work: () => promise } });
      resources.defer(resolve);
      await owner.addJob(JOB);
      await owner.start();
      const id = await owner.enqueue("job");
      await waitUntil("the run", async () => (await owner.stats()).running === 1);
      (await connectRawClient({ node: owner.node })).socket.destroy();
      await (await open()).addJob({ ...JOB, name: "other" });
      expect(await owner.getFire(id)).to.include({ state: "running", attempt: 1 });
    });

    it("rejects invalid requests one by one", async () => {
      const owner = await open();
      const { request } = await connectRawClient();
      const writes = { reads: [], records: [["absent", "a", { id: "a" }]], purgedKeys: [], history: [] };
      const [commit, close] = await Promise.all([
        request(1, "commit", [{ name: "applyWrites", args: writes }, { name: "stats" }]),
        request(2, "close"),
        owner.addJob(JOB),
      ]);
      expect([...commit.result, close].map(({ error }) => error.code)).to.deep.equal(Array(3).fill("INVALID_INPUT"));
      expect([owner.health().ok, await owner.hasJob("job")]).to.deep.equal([true, true]);
    });

    it("stops answering a client that does not read, and serves the others", async () => {
      const owner = await open();
      await owner.addJob({ ...JOB, data: { text: "x".repeat(500_000) } });
      const { socket, send } = await connectRawClient();
      socket.pause();
      const before = process.memoryUsage().arrayBuffers;
      for (let id = 1; id <= 2000; id++) send({ id, oldestPendingId: 1, method: "list", args: ["jobs"] });
      const client = await open();
      for (let count = 0; count < 20; count++) await client.enqueue("job");
      // All responses together would take 1 GB.
      expect(process.memoryUsage().arrayBuffers - before).to.be.below(50 << 20);
    });

    it("revokes the lock of a client that never commits", async () => {
      const owner = await open();
      const { request } = await connectRawClient();
      await request(1, "lockAndQuery", { name: "refreshReads", args: { reads: [] } });
      let isAdded = false;
      const added = owner.addJob(JOB).then(() => {
        isAdded = true;
      });
      await setImmediate();
      expect(isAdded).to.equal(false);
      await added;
    });
  });

  describe("the control socket", () => {
    for (const shared of [false, true]) {
      it(`serves the API privately without any set-up, with shared: ${shared}`, async () => {
        const owner = await open({ shared });
        await owner.schedule({ name: "t", handler: "work", every: "1h" });
        await createSocketClient(getSocketPath())("POST /api/triggers/pause", { name: "t" });
        expect([(await owner.getTrigger("t")).state, statSync(getSocketPath()).mode & 0o777]).to.deep.equal([
          "paused",
          0o600,
        ]);
        await owner.close();
        expect(existsSync(getSocketPath())).to.equal(false);
      });
    }

    it("takes its options from serveSocket, also in a process that becomes the owner later", async () => {
      const [owner, client] = [await open(), await open()];
      const server = await serveSocket(getSocketPath(), { scheduler: client, readOnly: true });
      const pause = () =>
        captureRejection(createSocketClient(getSocketPath())("POST /api/triggers/pause", { name: "t" }));
      const codes = [(await pause()).code];
      await owner.close();
      await client.stats();
      codes.push((await pause()).code);
      await server.close();
      codes.push((await pause()).code);
      expect(codes).to.deep.equal(["NOT_FOUND", "READ_ONLY", "NOT_FOUND"]);
    });
  });
});
