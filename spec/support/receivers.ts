// Real HTTP and SMTP servers on loopback, which record what they accept.
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { simpleParser } from "mailparser";
import { SMTPServer } from "smtp-server";

export async function startHttpReceiver() {
  const server = createServer(async (request, response) => {
    const body = await text(request);
    receiver.requestCount++;
    await receiver.beforeResponse();
    if (receiver.status === 200) {
      receiver.paths.push(request.url);
      if (body) receiver.bodies.push(JSON.parse(body));
    }
    response.writeHead(receiver.status, receiver.headers).end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const receiver = {
    url: `http://127.0.0.1:${server.address().port}`,
    status: 200,
    headers: {},
    beforeResponse: () => {},
    /** Includes the rejected requests. */
    requestCount: 0,
    paths: [],
    bodies: [],
    getEvents: () => receiver.bodies.map(({ event, job }) => `${job} ${event}`),
    async [Symbol.asyncDispose]() {
      server.closeAllConnections();
      await server[Symbol.asyncDispose]();
    },
  };
  return receiver;
}

/** Offers STARTTLS with a self-signed certificate, and rejects recipients whose name is `unknown`. */
export async function startSmtpServer({ password = undefined, port = 0, ...options } = {}) {
  const mails = [];
  const server = new SMTPServer({
    logger: false,
    disableReverseLookup: true,
    closeTimeout: 100,
    authOptional: password === undefined,
    onAuth: (auth, _, done) =>
      auth.password === password ? done(null, { user: auth.username }) : done(new Error(`Bad login ${auth.password}`)),
    onRcptTo: ({ address }, _, done) => done(address.startsWith("unknown@") ? new Error("No such user") : undefined),
    async onData(stream, { envelope, secure }, done) {
      const recipients = envelope.rcptTo.map(({ address }) => address);
      mails.push(Object.assign(await simpleParser(stream), { recipients, secure }));
      done();
    },
    ...options,
  }).on("error", () => {});
  await once(server.listen(port, "127.0.0.1"), "listening");
  return {
    url: `smtp://127.0.0.1:${server.server.address().port}`,
    mails,
    [Symbol.asyncDispose]: () => new Promise<void>((resolve) => server.close(resolve)),
  };
}
