// biome-ignore-all lint/suspicious/noTemplateCurlyInString: secret references use this syntax
import { once } from "node:events";
import { createServer, setGlobalProxyFromEnv } from "node:http";
import { text } from "node:stream/consumers";
import { brotliCompressSync, gzipSync } from "node:zlib";
import { expect } from "chai";
import { httpHandler } from "../../lib/handlers/http.ts";
import { captureRejection } from "../support/test-context.ts";
import { waitUntil } from "../support/wait-until.ts";
import { createFakeFire, useEnvironment } from "./fake-fire.ts";

describe("an http job", () => {
  useEnvironment({ SPEC_SECRET: 'to"ken-1234' });
  const requests = [];
  let respond = (response) => response.end();
  let url = "";
  const server = createServer(async (request, response) => {
    requests.push({ method: request.method, path: request.url, headers: request.headers, body: await text(request) });
    respond(response);
  });
  before(async () => {
    await once(server.listen(0, "127.0.0.1"), "listening");
    url = `http://127.0.0.1:${server.address().port}`;
  });
  beforeEach(() => {
    requests.length = 0;
    respond = (response) => response.end("fine");
  });
  after(() => server.close());

  it("redacts a secret that a redirect repeats in another encoding", async () => {
    process.env.SPEC_SECRET = "ab/cd ef+gh";
    respond = (response) => {
      const { path, headers } = requests[0];
      response.writeHead(302, { location: `/login${path}` }).end(headers.authorization);
    };
    const fire = createFakeFire({ url: `${url.replace("//", "//user:hunter2-hunter2@")}/run?key=\${SPEC_SECRET}` });
    expect((await captureRejection(httpHandler(fire))).message).to.contain("/login/run?key=${SPEC_SECRET}.");
    expect(fire.detail.body).to.match(/^Basic dXNlcj.\$\{URL_PASSWORD\}.{0,3}$/);
  });

  it("sends GET with the fire id as the idempotency key", async () => {
    const fire = createFakeFire({ url: `${url}/ping` }, { id: "ночь@1", data: { url: `${url}/other` } });
    await httpHandler(fire);
    expect(requests[0]).to.include({ method: "GET", path: "/ping", body: "" });
    expect(decodeURI(requests[0].headers["idempotency-key"])).to.equal("ночь@1");
    expect(fire.detail).to.deep.equal({ status: 200, body: "fine" });
  });

  it("posts a non-string body as JSON, with secrets resolved", async () => {
    const headers = { Authorization: "Bearer ${SPEC_SECRET}" };
    await httpHandler(createFakeFire({ url, headers, body: { keys: ["${SPEC_SECRET}"], city: "Αθήνα" } }));
    expect(requests[0].method).to.equal("POST");
    expect(requests[0].headers).to.include({ authorization: 'Bearer to"ken-1234', "content-type": "application/json" });
    expect(JSON.parse(requests[0].body)).to.deep.equal({ keys: ['to"ken-1234'], city: "Αθήνα" });
  });

  it("sends a string body unchanged, with the given method and content type", async () => {
    await httpHandler(createFakeFire({ url, method: "DELETE", headers: { "Content-Type": "text/csv" }, body: "a,b" }));
    expect(requests[0]).to.include({ method: "DELETE", body: "a,b" });
    expect(requests[0].headers["content-type"]).to.equal("text/csv");
  });

  it("fails on an error status, and redacts a secret in the response", async () => {
    respond = (response) => response.writeHead(503).end(`cannot serve ${requests[0].path}`);
    const fire = createFakeFire({ url: `${url}/?key=\${SPEC_SECRET}` });
    expect((await captureRejection(httpHandler(fire))).message).to.contain("503 Service Unavailable");
    expect(fire.detail).to.deep.equal({ status: 503, body: "cannot serve /?key=${SPEC_SECRET}" });
  });

  it("reports a redirect's location and does not follow it", async () => {
    respond = (response) => response.writeHead(302, { location: "/login" }).end();
    expect((await captureRejection(httpHandler(createFakeFire({ url })))).message).to.contain("/login");
    expect(requests).to.have.length(1);
  });

  it("times out when the response never starts, or never ends", async () => {
    for (respond of [() => {}, (response) => response.write("part")]) {
      const error = await captureRejection(httpHandler(createFakeFire({ url, timeout: "100ms" })));
      expect(error.code).to.equal("HTTP_FAILED");
      expect(error.message).to.contain("0.1 s").and.contain("http.timeout");
    }
  });

  it("fails when the response is truncated", async () => {
    respond = (response) => response.write("part", () => response.destroy());
    expect(await captureRejection(httpHandler(createFakeFire({ url })))).to.have.property("code", "HTTP_FAILED");
  });

  it("stops when the signal aborts", async () => {
    respond = () => {};
    const fire = createFakeFire({ url });
    const error = captureRejection(httpHandler(fire));
    await waitUntil("the request", () => requests.length);
    fire.abort(new Error("interrupted"));
    expect((await error).message).to.equal("interrupted");
  });

  it("rejects a secret that is not a URL, without revealing it", async () => {
    const error = await captureRejection(httpHandler(createFakeFire({ url: "${SPEC_SECRET}" })));
    expect(error.code).to.equal("INVALID_OPTIONS");
    expect(error.message).to.contain("${SPEC_SECRET}").and.not.contain("ken-1234");
  });

  it("fails at once when the server switches protocols", async () => {
    respond = (response) =>
      response.socket.write("HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n");
    const error = await captureRejection(httpHandler(createFakeFire({ url })));
    expect(error.code).to.equal("HTTP_FAILED");
    expect(error.message).to.contain("101");
  });

  it("does not call an error with a Location header a redirect", async () => {
    respond = (response) => response.writeHead(500, { location: "/login" }).end();
    expect((await captureRejection(httpHandler(createFakeFire({ url })))).message).not.to.contain("/login");
  });

  for (const [status, retryAfter, expectedMs] of [
    [429, "120", 120_000],
    [503, "Mon, 01 Mar 2027 00:00:30 GMT", 30_000],
    [503, "Mon Mar  1 00:00:30 2027", 30_000],
    [503, "Sun, 28 Feb 2027 00:00:00 GMT", 0],
    [429, "99999999999999999999", 86_400_000],
    [429, "-5", undefined],
    [429, "soon", undefined],
    [404, "120", undefined],
  ]) {
    it(`reads Retry-After: ${retryAfter} on a ${status} as ${expectedMs} ms`, async () => {
      respond = (response) =>
        response.writeHead(status, { "retry-after": retryAfter, date: "Mon, 01 Mar 2027 00:00:00 GMT" }).end();
      const error = await captureRejection(httpHandler(createFakeFire({ url })));
      expect([error.code, error.retryAfterMs]).to.deep.equal(["HTTP_FAILED", expectedMs]);
    });
  }

  it("posts the fire's data without resolving its references", async () => {
    const data = { order: 7, note: "${SPEC_SECRET}" };
    await httpHandler(createFakeFire({ url, sendData: true }, { data }));
    expect(requests[0].method).to.equal("POST");
    expect(requests[0].headers["content-type"]).to.equal("application/json");
    expect(JSON.parse(requests[0].body)).to.deep.equal(data);
    const error = await captureRejection(httpHandler(createFakeFire({ url, sendData: true, body: "a" })));
    expect(error.message).to.contain("options.sendData");
  });

  it("decodes a compressed body, and succeeds if it cannot", async () => {
    for (const [encoding, bytes, expectedBody] of [
      ["gzip", gzipSync("Αθήνα"), "Αθήνα"],
      ["br", brotliCompressSync("Αθήνα"), "Αθήνα"],
      ["gzip", Buffer.alloc(1_000_000, "not gzip"), undefined],
      ["gzip", Buffer.concat([gzipSync("first"), Buffer.alloc(1_000_000)]), "first"],
      ["gzip", "", undefined],
    ]) {
      respond = (response) => response.writeHead(200, { "content-encoding": encoding }).end(bytes);
      const fire = createFakeFire({ url, timeout: "5s" });
      await httpHandler(fire);
      expect(fire.detail.body).to.equal(expectedBody);
    }
  });

  it("names a header whose value cannot be sent", async () => {
    process.env.SPEC_SECRET = "line\nbreak";
    for (const value of ["Αθήνα", "${SPEC_SECRET}"]) {
      const error = await captureRejection(httpHandler(createFakeFire({ url, headers: { "x-city": value } })));
      expect(error.code).to.equal("INVALID_OPTIONS");
      expect(error.message).to.contain("headers.x-city");
    }
  });

  it("uses Node's proxy settings, and times out on a proxy that never opens the tunnel", async () => {
    const tunnels = [];
    const addTunnel = (request, socket) => tunnels.push({ target: request.url, socket });
    server.on("connect", addTunnel);
    const restoreProxy = setGlobalProxyFromEnv({ HTTP_PROXY: url, HTTPS_PROXY: url });
    try {
      await httpHandler(createFakeFire({ url: `${url}/report` }));
      expect(requests[0].path).to.equal(`${url}/report`);
      const fire = createFakeFire({ url: url.replace("http", "https"), timeout: "300ms" });
      expect((await captureRejection(httpHandler(fire))).message).to.contain("http.timeout");
      expect(tunnels.map(({ target }) => target)).to.deep.equal([new URL(url).host]);
      await once(tunnels[0].socket.resume(), "end", { signal: AbortSignal.timeout(5000) });
    } finally {
      restoreProxy();
      server.off("connect", addTunnel);
      for (const { socket } of tunnels) socket.destroy();
    }
  });
});
