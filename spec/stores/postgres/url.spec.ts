import { inspect } from "node:util";
import { expect } from "chai";
import pg from "pg";
import { parseDatabaseUrl } from "../../../stores/postgres/connection/url.ts";
import { PostgresStore } from "../../../stores/postgres/index.ts";

const createClients = (url: string) => parseDatabaseUrl(url).servers.map(([string]) => new pg.Client(string));

describe("PostgresStore: URLs", () => {
  for (const [url, expectedAddresses] of Object.entries({
    "postgres://me@a:1,b,[::1]:3/db?target_session_attrs=read-write": ["a:1", "b:5432", "::1:3"],
    "postgresql://me@/db?host=a,b&port=1,2": ["a:1", "b:2"],
    "postgres:///db?host=a%2Cb&port=7": ["a:7", "b:7"],
    "postgres://%2Frun%2Fpostgresql:1/db": ["/run/postgresql:1"],
    "postgres://ignored:1/db?host=/run/postgresql": ["/run/postgresql:1"],
  })) {
    it(`reads the servers of ${url}`, () => {
      expect(createClients(url).map(({ host, port }) => `${host}:${port}`)).to.eql(expectedAddresses);
    });
  }

  it("passes the login and the other parameters to every server", () => {
    const clients = createClients("postgres://m%40e:p%2Cw,d@a,b/my%20db?options=-c%20a%3Db&application_name=x");
    expect(clients).to.have.length(2);
    for (const { user, password, database, connectionParameters } of clients) {
      expect([user, password, database]).to.eql(["m@e", "p,w,d", "my db"]);
      expect(connectionParameters).to.include({ options: "-c a=b", application_name: "x" });
    }
  });

  it("ignores sslmode on a Unix socket, and verifies against the default trust store for sslrootcert=system", () => {
    expect(createClients("postgres:///db?host=/run/postgresql&sslmode=require")[0].ssl).to.equal(false);
    expect(createClients("postgres://a/db?sslrootcert=system&sslmode=require&uselibpqcompat=true")[0].ssl).to.eql({});
  });

  for (const [suffix, expectedText] of Object.entries({
    "a,/db": "comma",
    "a,b:x/db": "postgres://",
    [`${"a,".repeat(16)}a/db`]: "17",
    "/db?host=a,b,c&port=1,2": "2 ports",
    "a/db?sslmode=requir": "'requir'",
    "a/db?ssl=maybe": "maybe",
    "a/db?sslmode=verify-ca&uselibpqcompat=true": "sslrootcert=",
    "a/db?sslrootcert=/missing/ca.pem": "/missing/ca.pem",
    "a/db?sslkey=/": "sslkey",
    "a,b/db?target_session_attrs=standby": "standby",
    "a/db?pool_size=0": "pool_size",
    "a/db?connect_timeout=1s": "connect_timeout",
    "a/db?listen=no": "listen",
  })) {
    it(`rejects …@${suffix} without revealing the password`, () => {
      expect(() => new PostgresStore(`postgres://me:hunter2@${suffix}`))
        .to.throw(expectedText)
        .that.deep.includes({ code: "INVALID_INPUT", path: ["store"] })
        .and.satisfies((error: Error) => !inspect(error).includes("hunter2"));
    });
  }
});
