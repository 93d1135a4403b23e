// biome-ignore-all lint/suspicious/noTemplateCurlyInString: secret references use this syntax
import { existsSync, readdirSync, realpathSync } from "node:fs";
import { userInfo } from "node:os";
import { dirname, join } from "node:path";
import { expect } from "chai";
import { commandHandler } from "../../lib/handlers/command/command.ts";
import { isRunning, waitForPid } from "../support/processes.ts";
import { createTempDirectory } from "../support/temp.ts";
import { captureRejection } from "../support/test-context.ts";
import { waitUntil } from "../support/wait-until.ts";
import { createFakeFire, useEnvironment } from "./fake-fire.ts";

async function runCommand(options, overrides?) {
  const fire = createFakeFire(options, overrides);
  await commandHandler(fire);
  return fire.detail;
}

describe("a command job", () => {
  useEnvironment({ SPEC_VALUE: "hunter2-hunter2", SPEC_PASSWORD: "correct horse", CITRINE_TOKEN: "dashboard-token" });

  it("runs a shell command with its cwd, env and stdin", async () => {
    const cwd = realpathSync(createTempDirectory());
    const detail = await runCommand({ command: 'pwd; echo "$WHO"; cat', cwd, env: { WHO: "Ζωή" }, stdin: "a\nb" });
    expect(detail).to.deep.equal({ exitCode: 0, stdout: `${cwd}\nΖωή\na\nb` });
  });

  it("can open its standard streams by path", async () => {
    const command = "sleep 0.1; cat /dev/stdin | tee /dev/stderr; echo out > /dev/stdout; echo error > /dev/stderr";
    const users = userInfo().uid === 0 ? [undefined, "daemon"] : [undefined];
    for (const user of users) {
      const detail = await runCommand({ command, stdin: "in\n", cwd: "/", user });
      expect(detail).to.deep.equal({ exitCode: 0, stdout: "in\nout\n", stderr: "in\nerror\n" });
    }
    expect(await runCommand({ command: "cat /dev/stdin" })).to.deep.equal({ exitCode: 0 });
  });

  it("keeps the streams of concurrent commands apart, and leaks no descriptor", async () => {
    const countDescriptors = () => readdirSync("/dev/fd").length;
    await runCommand({ command: "true" });
    const countBefore = countDescriptors();
    const inputs = Array.from({ length: 20 }, (_, index) => `input ${index}`);
    const details = await Promise.all(inputs.map((stdin) => runCommand({ command: "tee /dev/stderr", stdin })));
    expect(details).to.deep.equal(inputs.map((input) => ({ exitCode: 0, stdout: input, stderr: input })));
    await captureRejection(runCommand({ command: ["/no/such/program"] }));
    await waitUntil("the descriptors to close", () => countDescriptors() <= countBefore);
  });

  it("receives data over 128 KiB in a file, which is deleted after the run", async () => {
    const command = 'echo "${#CITRINE_DATA} $CITRINE_DATA_FILE"; cat "${CITRINE_DATA_FILE:-/dev/null}" | wc -c';
    const runWithDataBytes = async (bytes: number) => {
      const data = { text: "x".repeat(bytes - '{"text":""}'.length) };
      const user = userInfo().uid === 0 ? "daemon" : undefined;
      return (await runCommand({ command, user, cwd: "/" }, { data })).stdout.trim().split(/\s+/);
    };
    expect(await runWithDataBytes(131_058)).to.deep.equal(["131058", "0"]);
    const [variableLength, path, fileBytes] = await runWithDataBytes(131_059);
    expect([variableLength, fileBytes]).to.deep.equal(["0", "131059"]);
    expect(existsSync(dirname(path))).to.equal(false);
  });

  it("expands ~ to the home directory", async () => {
    const home = realpathSync(createTempDirectory());
    expect((await runCommand({ command: "pwd", cwd: "~", env: { HOME: home } })).stdout).to.equal(`${home}\n`);
  });

  it("passes an argument array without a shell", async () => {
    expect((await runCommand({ command: ["printf", "%s|", "a b", "$HOME;", "*"] })).stdout).to.equal("a b|$HOME;|*|");
  });

  it("receives the fire as environment variables, and takes no option from its data", async () => {
    const cwd = createTempDirectory();
    const command = 'printf "%s\\n" "$CITRINE_TRIGGER" "$CITRINE_JOB_GROUP" "$CITRINE_SCHEDULED_AT" "$CITRINE_DATA"';
    const trigger = { group: "DEFAULT", name: "$(touch made)" };
    const { stdout } = await runCommand({ command, cwd }, { trigger, data: { command: "touch made" } });
    expect(stdout).to.equal('$(touch made)\nops\n2030-01-01T02:00:00.000Z\n{"command":"touch made"}\n');
    expect(existsSync(join(cwd, "made"))).to.equal(false);
  });

  it("does not inherit the dashboard's token", async () => {
    expect((await runCommand({ command: 'echo "[$CITRINE_TOKEN]"' })).stdout).to.equal("[]\n");
  });

  it("redacts an inherited variable whose name marks it as a secret", async () => {
    expect((await runCommand({ command: "env | grep ^SPEC_PASS" })).stdout).to.equal(
      "SPEC_PASSWORD=${SPEC_PASSWORD}\n",
    );
  });

  it("redacts secrets that are written out in its options", async () => {
    const command = `PGPASSWORD='in line' sh -c 'echo $PGPASSWORD $DB_PASSWORD $DB'`;
    const env = { DB_PASSWORD: "literal", DB: "mysql://app:inside@db" };
    expect((await runCommand({ command, env })).stdout).to.equal(
      "${PGPASSWORD} ${DB_PASSWORD} mysql://app:${URL_PASSWORD}@db\n",
    );
  });

  it("redacts the last line of a multi-line secret in its error", async () => {
    process.env.SPEC_VALUE = `${"a".repeat(3000)}\nlast secret line`;
    const fire = createFakeFire({ command: 'echo "${SPEC_VALUE}" | tail -n 1 >&2; exit 1' });
    expect((await captureRejection(commandHandler(fire))).message).to.match(/: \$\{SPEC_VALUE\}$/);
  });

  it("fails with the exit code and the last line of stderr", async () => {
    const fire = createFakeFire({ command: "echo out; echo first >&2; echo no space >&2; exit 3" });
    const error = await captureRejection(commandHandler(fire));
    expect(error.code).to.equal("COMMAND_FAILED");
    expect(error.message).to.match(/\b3: no space$/);
    expect(fire.detail).to.deep.equal({ exitCode: 3, stdout: "out\n", stderr: "first\nno space\n" });
  });

  it("fails when a signal terminates it", async () => {
    const error = await captureRejection(runCommand({ command: "kill -KILL $$" }));
    expect(error.code).to.equal("COMMAND_FAILED");
    expect(error.message).to.contain("SIGKILL");
  });

  it("keeps only the tail of long output, and tolerates unread stdin", async () => {
    const { stdout } = await runCommand({ command: "seq 500000", stdin: "x".repeat(500_000) });
    expect(stdout).to.match(/^…[\d\n]{2000}$/);
    expect(stdout).to.match(/\n500000\n$/);
  });

  for (const [description, options, code, values] of [
    [
      "a missing program",
      { command: ["no-such-program"], env: { PATH: "/usr/bin:/bin" } },
      "COMMAND_FAILED",
      ["no-such-program", "PATH"],
    ],
    ["a missing directory", { command: "true", cwd: "/no/such/directory" }, "COMMAND_FAILED", ["/no/such/directory"]],
    ["a non-executable file", { command: [import.meta.filename] }, "COMMAND_FAILED", [import.meta.filename, "EACCES"]],
    ["a misspelt option", { command: "true", enb: {} }, "INVALID_OPTIONS", ["enb"]],
    ["an unset secret", { command: "true", env: { A: "${SPEC_UNSET}" } }, "MISSING_SECRET", ["env.A", "${SPEC_UNSET}"]],
  ]) {
    it(`reports ${description}`, async () => {
      const error = await captureRejection(runCommand(options));
      expect(error.code).to.equal(code);
      for (const value of values) expect(error.message).to.contain(value);
    });
  }

  it("resolves secrets, and reports only their names", async () => {
    for (const options of [
      { command: 'echo "$KEY" >&2; echo ${#KEY}; exit 1', env: { KEY: "${SPEC_VALUE}" } },
      { command: 'echo "${SPEC_VALUE}" >&2; echo ${#SPEC_VALUE}; exit 1' },
      { command: ["sh", "-c", 'echo "$0" >&2; echo ${#0}; exit 1', "${SPEC_VALUE}"] },
      { command: 'read -r key; echo "$key" >&2; echo ${#key}; exit 1', stdin: "${SPEC_VALUE}\n" },
    ]) {
      const fire = createFakeFire(options);
      expect((await captureRejection(commandHandler(fire))).message).to.match(/: \$\{SPEC_VALUE\}$/);
      expect(fire.detail).to.deep.equal({ exitCode: 1, stdout: "15\n", stderr: "${SPEC_VALUE}\n" });
    }
  });

  it("kills its process group on abort, including processes that ignore SIGTERM", async () => {
    const cwd = createTempDirectory();
    const fire = createFakeFire({
      command: `echo begun; sh -c 'trap "" TERM; echo $$ > pid; sleep 600' & wait`,
      cwd,
      killAfter: "200ms",
    });
    const rejection = captureRejection(commandHandler(fire));
    const grandchild = await waitForPid(join(cwd, "pid"));
    fire.abort(new Error("timed out"));
    expect((await rejection).message).to.equal("timed out");
    expect(fire.detail).to.deep.equal({ signal: "SIGTERM", stdout: "begun\n" });
    await waitUntil("the grandchild to exit", () => !isRunning(grandchild));
  });

  it("completes when its shell exits, and leaves background processes running", async () => {
    const daemon = Number((await runCommand({ command: "sleep 600 & echo $!" })).stdout);
    expect(isRunning(daemon)).to.equal(true);
    process.kill(daemon);
  });

  it("runs as another user without the scheduler's environment, or fails without root", async () => {
    const result = runCommand({ command: 'echo "$(id -un) [$SPEC_VALUE]"', user: "daemon", cwd: "/" });
    if (userInfo().uid === 0) expect((await result).stdout).to.equal("daemon []\n");
    else expect((await captureRejection(result)).message).to.contain("runuser");
  });
});
