import { expect } from "chai";

/** Reads every page of the log of a finished fire or attempt. */
export async function readWholeLog(scheduler, id: string, attempt?: number) {
  const chunks = [];
  for (let page = await scheduler.readLog(id, { attempt }); ;) {
    chunks.push(...page.chunks);
    if (page.isComplete) break;
    expect(page.chunks, "the chunks of an incomplete page").not.to.be.empty;
    page = await scheduler.readLog(id, { attempt, after: page.next });
  }
  const getText = (stream?: string) =>
    chunks.map((chunk) => (chunk.stream === (stream ?? chunk.stream) ? chunk.text : "")).join("");
  return { chunks, text: getText(), getText };
}
