import { expect } from "chai";
import * as fc from "fast-check";
import { Secrets } from "../../lib/secrets/secrets.ts";
import { StreamRedactor } from "../../lib/secrets/stream-redactor.ts";

const TOKEN = "pa$$ w0rd/é😀";
const LONG_SECRET = "0123456789abcdefghij".repeat(7);
const createSecrets = () => new Secrets({ A_TOKEN: TOKEN, B_TOKEN: LONG_SECRET, C_KEY: "first line\nsecond line" });

describe("a StreamRedactor", () => {
  it("leaves no secret, wherever the chunks are cut", () => {
    const wrappedBase64 = btoa(LONG_SECRET).replace(/.{76}/g, "$&\n");
    const secretForms = [TOKEN, encodeURIComponent(TOKEN), LONG_SECRET, wrappedBase64, "first line\nsecond line"];
    const parts = fc.array(fc.constantFrom(...secretForms, " ", "\n", "😀", "#".repeat(3990)), { maxLength: 12 });
    const lengths = fc.array(fc.integer({ min: 1, max: 200 }), { minLength: 1 });
    const removeReferences = (text: string) => text.replace(/\$\{\w+\}|\n/g, "");
    return fc.assert(
      fc.property(parts, lengths, (pieces, chunkLengths) => {
        const characters = [...pieces.join(" ")];
        const redactor = new StreamRedactor(createSecrets());
        let output = "";
        for (let index = 0; characters.length > 0; index++) {
          const released = redactor.push(
            characters.splice(0, 20 * (index >> 6) + chunkLengths[index % chunkLengths.length]).join(""),
          );
          expect(released.isWellFormed()).to.equal(true);
          output += released;
        }
        const expected = pieces.map((piece) => (secretForms.includes(piece) ? "" : piece)).join(" ");
        expect(removeReferences(output + redactor.end())).to.equal(removeReferences(expected));
      }),
    );
  });

  it("releases complete lines at once, and everything if there is no secret", () => {
    expect(new StreamRedactor(createSecrets()).push("one\ntwo")).to.equal("one\n");
    expect(new StreamRedactor(new Secrets({})).push("one\ntwo")).to.equal("one\ntwo");
  });

  it("leaves no part of a secret on either side of omitted text", () => {
    const redactor = new StreamRedactor(createSecrets());
    expect(redactor.push(`before\n${TOKEN.slice(0, 6)}`)).to.equal("before\n");
    expect(redactor.skip(`${TOKEN.slice(6)} ${TOKEN.slice(0, 3)}`)).to.equal(TOKEN.slice(0, 6));
    expect(redactor.push(`${TOKEN.slice(3)} after\n`)).to.match(/^\$\{A_TOKEN\} after\n$/);
  });
});
