import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { expect } from "chai";
import * as fc from "fast-check";
import { encodeFrame, type Frame, FrameReader } from "../../lib/brokers/activemq/frames.ts";
import { createBroker } from "../../lib/brokers/index.ts";
import { decodeModifiedUtf8, encodeModifiedUtf8 } from "../../lib/common/modified-utf8.ts";
import { createQueue, expectRejection } from "../support/brokers/clients.ts";

const stringArbitrary = fc.oneof(
  fc.string({ unit: "binary" }),
  fc.string({ unit: fc.constantFrom(..."\\nrc:\n\r \0я🚀") }),
);

describe("STOMP", () => {
  it("round-trips any frames, at any chunk size", async () => {
    const frames = fc.array(fc.record({ value: stringArbitrary, body: fc.uint8Array(), hasLength: fc.boolean() }));
    const property = fc.property(frames, fc.integer({ min: 1, max: 80 }), (inputs, chunkSize) => {
      const sent = inputs.map(({ value, body, hasLength }) => ({
        command: "MESSAGE",
        headers: { value, ...(hasLength && { "content-length": String(body.length) }) },
        body: Buffer.from(body.filter((byte) => hasLength || byte !== 0)),
      }));
      const stream = Buffer.concat(
        sent.flatMap((frame) => [encodeFrame(frame.command, frame.headers, frame.body), Buffer.from("\n")]),
      );
      const reader = new FrameReader();
      const read: Frame[] = [];
      for (let offset = 0; offset < stream.length; offset += chunkSize)
        read.push(...reader.read(stream.subarray(offset, offset + chunkSize)));
      expect(read).to.deep.equal(sent);
    });
    await fc.assert(property, { seed: 1 });
  });

  it("reads CRLF line ends, at any chunk size", () => {
    const stream = Buffer.from("\r\nMESSAGE\r\na:1\r\n\r\nx\r\n\0\r\nRECEIPT\r\n\r\n\0");
    for (let chunkSize = 1; chunkSize <= stream.length; chunkSize++) {
      const reader = new FrameReader();
      const frames = Array.from({ length: Math.ceil(stream.length / chunkSize) }, (_, index) =>
        reader.read(stream.subarray(index * chunkSize, (index + 1) * chunkSize)),
      ).flat();
      expect(frames).to.deep.equal([
        { command: "MESSAGE", headers: { a: "1" }, body: Buffer.from("x\r\n") },
        { command: "RECEIPT", headers: {}, body: Buffer.alloc(0) },
      ]);
    }
  });

  it("does not escape a colon in CONNECT", () => {
    expect(String(encodeFrame("CONNECT", { passcode: "a:b" }))).to.equal("CONNECT\npasscode:a:b\n\n\0");
  });

  it("round-trips any string through modified UTF-8 and UTF-8", async () => {
    const property = fc.property(stringArbitrary, (sent) => {
      expect(encodeModifiedUtf8(sent).includes(0)).to.equal(false);
      expect([encodeModifiedUtf8(sent), Buffer.from(sent)].map(decodeModifiedUtf8)).to.deep.equal([sent, sent]);
    });
    await fc.assert(property, { seed: 1 });
  });

  /** Runs `callback` against a stub server that sends receipts, and an ERROR frame for each body "bad". */
  async function withServer(name: string, callback: (url: string) => Promise<unknown>) {
    const server = createServer((socket) => {
      const reader = new FrameReader();
      socket.on("error", () => {});
      socket.on("data", (chunk) => {
        for (const { command, headers, body } of reader.read(chunk)) {
          const receiptHeaders = { "receipt-id": headers.receipt };
          if (command === "CONNECT") socket.write(encodeFrame("CONNECTED", { server: name }));
          else if (String(body) === "bad") socket.write(encodeFrame("ERROR", { ...receiptHeaders, message: "no" }));
          else if (headers.receipt) socket.write(encodeFrame("RECEIPT", receiptHeaders));
        }
      });
    }).listen(0, "127.0.0.1");
    await once(server, "listening");
    await callback(`stomp://127.0.0.1:${(server.address() as AddressInfo).port}`).finally(() => server.close());
  }

  it("does not trust a COMMIT that follows an error", () =>
    withServer("ActiveMQ/5", async (url) => {
      const broker = await createBroker(url);
      const send = (body: string) => broker.send({ destination: createQueue(), body });
      await Promise.all([send("good"), expectRejection(send("bad"), "BROKER_REFUSED")]).finally(() => broker.close());
    }));

  for (const name of ["RabbitMQ/3.10.8", "ActiveMQ-Artemis/2.31"]) {
    it(`rejects ${name} at startup`, () =>
      withServer(name, (url) => expectRejection(createBroker(url), "BROKER_UNSUPPORTED")));
  }
});
