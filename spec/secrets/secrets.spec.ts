// biome-ignore-all lint/suspicious/noTemplateCurlyInString: secret references use this syntax
import { once } from "node:events";
import { escape as escapeQuery } from "node:querystring";
import { PassThrough } from "node:stream";
import { expect } from "chai";
import * as fc from "fast-check";
import { captureTail } from "../../lib/handlers/output-tail.ts";
import { maskEmbeddedSecrets } from "../../lib/secrets/detect.ts";
import { escapeReferences } from "../../lib/secrets/references.ts";
import { Secrets } from "../../lib/secrets/secrets.ts";

describe("secret references", () => {
  it("resolves ${NAME} once, and nothing else", () => {
    const secrets = new Secrets({ A: "$&${B}", B: "b" });
    expect(secrets.resolve("${A} $B $${B} ${B:-x}", "x")).to.equal("$&${B} $B ${B} ${B:-x}");
  });

  it("rejects an unset variable", () => {
    expect(() => new Secrets({}).resolve("${constructor}", "url"))
      .to.throw(/url.*\$\{constructor\}/)
      .that.includes({ code: "MISSING_SECRET" });
  });

  it("round-trips any escaped string", async () => {
    const text = fc.string({ unit: fc.constantFrom("$", "{", "}", "A", "${A}") });
    const roundTrip = (original) => new Secrets({}).resolve(escapeReferences(original), "x") === original;
    await fc.assert(fc.property(text, roundTrip), { seed: 1 });
  });

  it("redacts a value in plain, JSON and URL encoding, longest first", () => {
    const secrets = new Secrets({ SHORT: "pa(ss", LONG: 'pa(ss "word"' });
    secrets.resolveShellCommand("${SHORT} ${LONG}", {});
    const text = 'pa(ss, pa(ss "word", pa(ss \\"word\\", pa(ss%20%22word%22';
    expect(secrets.redact(text)).to.equal("${SHORT}, ${LONG}, ${LONG}, ${LONG}");
  });

  const SECRET = `k3y/with space+"ü'&\\😀=end`;
  const toBase64 = (text: string, encoding = "base64") => Buffer.from(text).toString(encoding);
  const ENCODERS = {
    encodeURI,
    "lower-case percent encoding": (text) => escapeQuery(text).replace(/%../g, (byte) => byte.toLowerCase()),
    "double percent encoding": (text) => encodeURIComponent(encodeURIComponent(text)),
    "a URL's query": (text) => new URL(`http://a/?${text}`).search.slice(1),
    "a form": (text) => String(new URLSearchParams({ "": text })).slice(1),
    "ASCII-only JSON": (text) =>
      JSON.stringify(text)
        .slice(1, -1)
        .replaceAll("/", "\\/")
        .replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`),
    HTML: (text) => text.replace("&", "&amp;").replace('"', "&quot;").replace("'", "&#039;"),
    Base64: toBase64,
    hex: (text) => toBase64(text, "hex"),
  };
  for (const [name, encode] of Object.entries(ENCODERS)) {
    it(`redacts a value in ${name}`, () => {
      expect(new Secrets({ API_KEY: SECRET }).redact(`<${encode(SECRET)}>`)).to.equal("<${API_KEY}>");
    });
  }

  it("redacts a value inside longer Base64, at any alignment and across line breaks", () => {
    for (const prefix of ["a:", "ab:", "abc:"]) {
      for (const encoding of ["base64", "base64url"]) {
        const text = toBase64(`${prefix}${SECRET}\n`, encoding).replace(/.{20}/, "$&\n");
        expect(new Secrets({ API_KEY: SECRET }).redact(text)).to.match(/^.{3,6}\$\{API_KEY\}.{1,5}$/);
      }
    }
  });

  it("redacts a long multi-line value, whole or line by line", () => {
    const lines = Array.from({ length: 1000 }, (_, index) => toBase64(`line ${index} ???>>>`.repeat(3)));
    const secrets = new Secrets({ PEM: `${lines.join("\n")}\n` });
    secrets.resolveShellCommand("${PEM}", {});
    expect(secrets.redact(lines.join("\r\n"))).to.match(/^(\$\{PEM\}\s*)+$/);
    expect(secrets.redact(`bad line: ${lines[7]} ${lines[9]}`)).to.equal("bad line: ${PEM} ${PEM}");
  });

  it("redacts the passwords inside inherited variables, and leaves other variables alone", () => {
    const secrets = new Secrets({
      DATABASE_URL: "postgres://app:p%40ss-1@db/shop",
      JDBC_URL: "jdbc:postgresql://db/shop?user=app&password=pass-2&ssl=true",
      PWD: "/srv/shop",
      USE_TOKEN: "true",
    });
    expect(secrets.redact("p%40ss-1 p@ss-1 pass-2 /srv/shop true")).to.equal(
      "${DATABASE_URL} ${DATABASE_URL} ${JDBC_URL} /srv/shop true",
    );
  });

  it("masks the passwords of URLs in a message", () => {
    for (const password of ["hunter2", "a@b", "a/b", "a?b#c", "it's", "12"])
      expect(maskEmbeddedSecrets(`postgres://app:${password}@db/x?a=b@c`)).to.equal("postgres://app:***@db/x?a=b@c");
    expect(maskEmbeddedSecrets("postgres://db/x?password=abc&a=b")).to.equal("postgres://db/x?password=***&a=b");
    for (const text of ["http://host:8080/a@b", "http://[::1]:80/a@b", "amqp://app:${PASSWORD}@mq", "a.yaml:3:5: x@y"])
      expect(maskEmbeddedSecrets(text)).to.equal(text);
  });

  it("leaves no part of a secret in a tail, at any chunk boundary or truncation offset", async () => {
    const secrets = new Secrets({ KEY: "zzzzzzzzzzzzzzzzzzzz" });
    secrets.resolveShellCommand("${KEY}", {});
    for (let suffixLength = 1970; suffixLength < 2030; suffixLength++) {
      const stream = new PassThrough();
      const getTail = captureTail(stream, secrets);
      stream.write(`${"-".repeat(3000)}zzzzzzz`);
      await once(stream.end(`zzzzzzzzzzzzz${"-".repeat(suffixLength)}`), "end");
      expect(getTail()).to.match(/^…[^z]{1900,}$/);
    }
  });
});
