import { once } from "node:events";
import { createServer } from "node:net";

const skipMessages: string[] = [];
process.once("exit", () => {
  for (const line of skipMessages) console.log(line);
});

/**
 * Defines a suite that requires an external program. If it is not installed, the suite is skipped and reported,
 * or fails in CI.
 */
export function describeWithProgram(program: { name: string; installed: boolean }, title: string, body: () => void) {
  if (program.installed) return describe(title, body);
  return describe(title, () => {
    it(`requires ${program.name}`, function () {
      if (process.env.CI) throw new Error(`${program.name} is not installed`);
      skipMessages.push(`Skipped, because ${program.name} is not installed: ${title}`);
      this.skip();
    });
  });
}

export async function findFreePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as { port: number };
  await once(server.close(), "close");
  return port;
}
