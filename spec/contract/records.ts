import { expect } from "chai";
import { silentLogger } from "../../lib/common/logger.ts";
import { ManualClock } from "../../lib/index.ts";
import { TABLES } from "../../lib/model/tables.ts";
import { ChangeSet } from "../../lib/store/change-set.ts";
import { captureRejection, START_TIME } from "../support/test-context.ts";
import {
  buildFinishedFire,
  buildFire,
  buildHistoryEntry,
  buildTrigger,
  buildUnblockRequest,
  FULL_HISTORY_ENTRY,
  FULL_RECORDS,
} from "./record-builders.ts";

const toPlainJson = (value) => JSON.parse(JSON.stringify(value));
const getIds = (records) => records.map((record) => record.id);
const PAUSED = { kind: "job-paused", key: "x" };

export function describeRecords(createFactory) {
  describe("records", () => {
    let createStore;
    let store;
    const context = {
      clock: new ManualClock(START_TIME),
      logger: silentLogger,
      onChange() {},
      onSync() {},
      onLockLost() {},
    };
    const reopen = async () => {
      await store?.close();
      store = createStore();
      await store.open(context);
    };
    const commit = (transition) =>
      store.transact((view) => {
        const changeSet = new ChangeSet(view);
        const result = transition(changeSet);
        return { writes: changeSet.writes, result };
      });
    const put = (table, ...records) =>
      commit((changeSet) => {
        for (const record of records) changeSet.put(table, record);
      });
    const appendHistory = async (...entries) => {
      for (const entry of entries) await commit((changeSet) => changeSet.appendHistory({ ...entry }));
    };
    beforeEach(async () => {
      createStore = await createFactory();
      await reopen();
    });
    afterEach(async () => {
      await store.close();
      store = undefined;
    });

    it("returns every field of every record after it is reopened", async () => {
      for (const table of TABLES) await put(table, FULL_RECORDS[table]);
      await reopen();
      for (const table of TABLES)
        expect(toPlainJson(await store.list(table)), table).to.deep.equal([toPlainJson(FULL_RECORDS[table])]);
      await appendHistory(FULL_HISTORY_ENTRY);
      await reopen();
      expect({ ...toPlainJson((await store.listHistory({ limit: 5 }))[0]), sequence: 0 }).to.deep.equal(
        FULL_HISTORY_ENTRY,
      );
    });

    it("stores nothing of a transaction that throws", async () => {
      const error = new Error("test error");
      const transaction = commit((changeSet) => {
        changeSet.put("triggers", buildTrigger("a"));
        throw error;
      });
      expect(await captureRejection(transaction)).to.equal(error);
      expect(await store.count("triggers")).to.equal(0);
    });

    it("serializes concurrent transactions", async () => {
      const increment = () =>
        commit((changeSet) => {
          const value = Number(changeSet.get("extensionRecords", "n")?.value ?? 0) + 1;
          changeSet.put("extensionRecords", { id: "n", kind: "k", value: String(value) });
          return value;
        });
      const values = await Promise.all(Array.from({ length: 20 }, increment));
      expect(values.sort((a, b) => a - b)).to.deep.equal(Array.from({ length: 20 }, (_, n) => n + 1));
    });

    it("lets only one of several transactions act on an empty result", async () => {
      const insertIfAbsent = (id) =>
        commit(
          (changeSet) =>
            changeSet.find("runningByJob", "j").length ||
            changeSet.put("fires", buildFire(id, { job: "j", node: "n" })),
        );
      await Promise.all(["a", "b", "c", "d"].map(insertIfAbsent));
      expect(await store.count("fires")).to.equal(1);
    });

    it("reports due queues by priority and time, and reads each by time and id", async () => {
      await put(
        "triggers",
        ...[
          buildTrigger("b"),
          buildTrigger("a"),
          buildTrigger("urgent", { priority: 9 }),
          buildTrigger("early", { dueAt: START_TIME - 1, handler: "g" }),
        ],
        ...[buildTrigger("later", { dueAt: START_TIME + 7 }), buildTrigger("blocked", { blockedBy: PAUSED })],
        ...[buildTrigger("future", { handler: "f", dueAt: START_TIME + 7 }), buildTrigger("other", { handler: "o" })],
      );
      await put("fires", buildFire("fire", { job: "j", priority: 7, dueAt: START_TIME }));
      const { dueQueues, unhandledQueues, nextDueAt } = await store.poll("n", new Set(["h", "g", "f"]));
      const findDue = (queue, limit = 10) => store.read((view) => getIds(view.findDue(queue, limit)));
      expect(await Promise.all(dueQueues.map((queue) => findDue(queue)))).to.deep.equal([
        ["urgent"],
        ["fire"],
        ["early"],
        ["a", "b"],
      ]);
      expect(dueQueues[1]).to.deep.equal({ table: "fires", handler: "h", job: "j", priority: 7, dueAt: START_TIME });
      expect(await findDue(dueQueues[3], 1)).to.deep.equal(["a"]);
      expect([unhandledQueues.map(({ handler }) => handler), nextDueAt]).to.deep.equal([["o"], START_TIME + 7]);
      expect(await store.read((view) => getIds(view.findBlocked("triggers", PAUSED, 10)))).to.deep.equal(["blocked"]);
    });

    it("reports a node's abort requests, and the earliest time of each time index", async () => {
      await put(
        "fires",
        buildFire("own", { node: "n", abort: "interrupted" }),
        buildFire("peer", { node: "m", abort: "interrupted" }),
      );
      await put("fires", buildFire("running", { node: "n" }), buildFire("pending", { dueAt: START_TIME + 5 }));
      await put("removed", FULL_RECORDS.removed);
      await put("outbox", FULL_RECORDS.outbox);
      await put("unblockRequests", buildUnblockRequest(PAUSED));
      await put(
        "completedFires",
        buildFinishedFire("a", { purgeAt: START_TIME + 3 }),
        buildFinishedFire("b", { purgeAt: START_TIME + 2 }),
      );
      const poll = await store.poll("n", new Set());
      expect(poll.now).to.equal(START_TIME);
      expect(toPlainJson(poll.earliestTimes)).to.deep.equal({
        removed: START_TIME + 1,
        unblockRequests: START_TIME,
        completedFires: START_TIME + 2,
      });
      expect([getIds(poll.abortRequests), [...poll.nextOutboxDue]]).to.deep.equal([
        ["own"],
        [["channel", START_TIME + 7]],
      ]);
      const findByTime = (until) => store.read((view) => getIds(view.findByTime("completedFires", until, 5)));
      expect([await findByTime(START_TIME + 2), await findByTime(Number.MAX_SAFE_INTEGER)]).to.deep.equal([
        ["b"],
        ["b", "a"],
      ]);
      expect(await store.getCounts()).to.include({ active: 0, removed: 1, running: 3, pending: 1 });
    });

    it("pages, filters and counts, and treats the search string literally", async () => {
      await put("triggers", ...["a", "g/b", "g/c_d", "gh/cxd", "z/100%25"].map((id) => buildTrigger(id)));
      const listIds = async (query) => getIds(await store.list("triggers", query));
      expect(await listIds({ after: "a", limit: 2 })).to.deep.equal(["g/b", "g/c_d"]);
      expect(await listIds({ search: "C_D" })).to.deep.equal(["g/c_d"]);
      expect(await listIds({ search: "%" })).to.deep.equal(["z/100%25"]);
      expect(await listIds({ group: "DEFAULT" })).to.deep.equal(["a"]);
      expect(await store.count("triggers", { group: { startsWith: "g" } })).to.equal(3);
      expect(await store.listGroups("triggers")).to.deep.equal(["DEFAULT", "g", "gh", "z"]);
    });

    it("orders ids and groups by code point", async () => {
      await put("triggers", ...["🐞/a", "Ａ/a", "é/a"].map((id) => buildTrigger(id)));
      expect(getIds(await store.list("triggers", { limit: 2 }))).to.deep.equal(["é/a", "Ａ/a"]);
      expect(getIds(await store.list("triggers", { after: "Ａ/a" }))).to.deep.equal(["🐞/a"]);
      expect(await store.listGroups("triggers")).to.deep.equal(["é", "Ａ", "🐞"]);
    });

    it("orders due and blocked records with the same time by code point", async () => {
      const ids = ["é", "Ａ", "🐞"];
      await put("triggers", ...ids.toReversed().map((id) => buildTrigger(id)));
      await put("fires", ...ids.toReversed().map((id) => buildFire(id, { dueAt: START_TIME, blockedBy: PAUSED })));
      const queue = { table: "triggers", handler: "h", job: undefined, priority: 5 };
      expect(await store.read((view) => getIds(view.findDue(queue, 2)))).to.deep.equal(ids.slice(0, 2));
      expect(await store.read((view) => getIds(view.findBlocked("fires", PAUSED, 2)))).to.deep.equal(ids.slice(0, 2));
    });

    it("searches the text fields of history, ignoring case", async () => {
      await appendHistory(
        buildHistoryEntry("a", "failed", { error: 'Déjà "vu"\u0000 100%' }),
        buildHistoryEntry("b", "skipped", { job: "billing/Report", message: "C:\\temp" }),
      );
      const searches = { 'DÉJÀ "V': "a", "0%": "a", "g/rep": "b", ":\\T": "b", outcome: "", ".": "", "'": "" };
      for (const [search, expected] of Object.entries(searches)) {
        const entries = await store.listHistory({ search, limit: 10 });
        expect(entries.map((entry) => entry.trigger).join(""), search).to.equal(expected);
      }
    });

    it("queries history, newest first, and deletes that of a retention key", async () => {
      await appendHistory(
        buildHistoryEntry("a"),
        buildHistoryEntry("b", "failed", { fire: "f" }),
        buildHistoryEntry("a", "skipped", { job: "j" }),
        buildHistoryEntry("c"),
      );
      const listTriggers = async (query) =>
        (await store.listHistory({ limit: 10, ...query })).map((entry) => entry.trigger).join("");
      const [, , second] = await store.listHistory({ limit: 10 });
      expect(await listTriggers({})).to.equal("caba");
      expect(await listTriggers({ outcomes: ["failed", "skipped"] })).to.equal("ab");
      expect([await listTriggers({ job: "j" }), await listTriggers({ fire: "f" })]).to.deep.equal(["a", "b"]);
      expect(await listTriggers({ before: second.sequence })).to.equal("a");
      expect(await listTriggers({ after: second.sequence, limit: 1 })).to.equal("a");
      await commit((changeSet) => changeSet.deleteHistory("a"));
      expect(await listTriggers({})).to.equal("cb");
    });
  });
}
