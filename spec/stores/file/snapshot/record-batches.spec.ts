import { expect } from "chai";
import * as fc from "fast-check";
import { decodeBatch, encodeBatches } from "../../../../stores/file/snapshot/record-batches.ts";
import { toCanonicalJson } from "../support.ts";

const roundTrip = (records) =>
  [...encodeBatches(records)].flatMap((batch) => decodeBatch(JSON.parse(JSON.stringify(batch))));

describe("Record batches", () => {
  it("preserve any records, and add no field to a nested object", async () => {
    const value = fc.oneof(
      fc.nat(2),
      fc.string(),
      fc.constant(undefined),
      fc.constant({ constant: null }),
      fc.constant([]),
    );
    const schedule = fc.oneof(fc.record({ cron: fc.string() }), fc.record({ at: fc.nat() }));
    const uniformDefinition = fc.record({ job: fc.string(), schedule: fc.record({ at: fc.nat() }) });
    const anyDefinition = fc.record({ job: fc.string(), schedule }, { requiredKeys: [] });
    const createRecords = (definition, requiredKeys) =>
      fc.array(fc.record({ id: fc.string(), a: value, b: value, definition }, { requiredKeys }), {
        maxLength: 150,
        size: "max",
      });
    const records = fc.oneof(createRecords(uniformDefinition, ["definition"]), createRecords(anyDefinition, []));
    const listDefinitions = (items) => items.map(({ definition }) => definition);
    const property = fc.property(records, (generated) => {
      const expected = JSON.parse(JSON.stringify(generated));
      const decoded = roundTrip(generated);
      expect(toCanonicalJson(decoded)).to.equal(toCanonicalJson(expected));
      expect(listDefinitions(decoded)).to.deep.equal(listDefinitions(expected));
    });
    await fc.assert(property, { numRuns: 40 });
  });

  it("are limited by count and by size", () => {
    const listLengths = (count, record) => Array.from(encodeBatches(Array(count).fill(record)), ({ length }) => length);
    const data = "x".repeat(200_000);
    expect(listLengths(600, { id: "a" })).to.deep.equal([512, 88]);
    expect(listLengths(3, { data })).to.deep.equal([2, 1]);
    expect(listLengths(3, { definition: { data } })).to.deep.equal([2, 1]);
  });

  it("reject a length that would exhaust the memory", () => {
    expect(() => decodeBatch({ length: 1e9, columns: {} })).to.throw("512");
  });
});
