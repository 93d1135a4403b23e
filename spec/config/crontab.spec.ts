// biome-ignore-all lint/suspicious/noTemplateCurlyInString: shell lines contain ${NAME}
import { expect } from "chai";
import * as fc from "fast-check";
import { convertCrontabToYaml, importCrontab } from "../../lib/config/crontab/to-yaml.ts";
import { Secrets } from "../../lib/secrets/secrets.ts";
import {
  captureConfigError,
  expectDiagnostic,
  expectDiagnostics,
  getByName,
  getFixturePath,
  listFireTimes,
  loadFiles,
  withHostTimeZone,
} from "./helpers.ts";

async function loadImported({ yaml, warnings }: { yaml: string; warnings: string[] }) {
  const config = await withHostTimeZone("UTC", () => loadFiles(yaml));
  const options = config.definitions.jobs.map((job) => job.options);
  return {
    ...config,
    ...config.definitions,
    yaml,
    options,
    warnings: warnings.map((warning) => warning.replace(`${getFixturePath("")}/`, "")),
  };
}
const convertAndLoad = (...lines: string[]) => loadImported(convertCrontabToYaml(`${lines.join("\n")}\n`));
const TUESDAY = "2030-01-01T00:50Z";

describe("a crontab converted to YAML", () => {
  it("user.crontab keeps its times", async () => {
    const config = await loadImported(await importCrontab(getFixturePath("user.crontab")));
    expect(config.jobs).to.have.length(7);
    expect(listFireTimes(config, "echo-poll", 2, TUESDAY)).to.deep.equal(["2030-01-01 00:56", "2030-01-01 01:00"]);
    expect(listFireTimes(config, "echo-sunday", 1, TUESDAY)).to.deep.equal(["2030-01-06 04:05"]);
    expect(listFireTimes(config, "echo-either-day", 4, TUESDAY).map((time) => time.slice(8, 10))).to.deep.equal([
      "01",
      "07",
      "14",
      "15",
    ]);
    expect(listFireTimes(config, "echo-tokyo-week", 1, TUESDAY)).to.deep.equal(["2030-01-05 15:00"]);
    expect(config.runAtStart).to.deep.equal([{ group: "DEFAULT", name: "echo-started" }]);
    expect(config.warnings).to.have.length(1);
    expectDiagnostic(config.warnings[0], "user.crontab", ["CRON_TZ", "Asia/Tokyo"]);
  });

  it("user.crontab keeps its commands, environment and comments", async () => {
    const config = await loadImported(await importCrontab(getFixturePath("user.crontab")));
    expect(config.options[0]).to.deep.equal({
      command: 'echo poll >> "$LOG" 2>&1',
      cwd: "~",
      shell: "/bin/bash",
      env: { SHELL: "/bin/bash", MAILTO: "", LOG: "logs/cron out.log" },
    });
    expect(config.options[3].command).to.equal('echo "dump-$(date +%F)" # goes to the shell');
    expect(config.options[4]).to.include({ command: "cat", stdin: "first line\nsecond line\n" });
    expect(config.jobs[0].recover).to.equal(false);
    expect(config.triggers[0].misfire).to.equal("do-nothing");
    expect(config.yaml).to.contain("#0 0 * * * echo off");
  });

  it("system.crontab has users, and a last line without a newline", async () => {
    const config = await loadImported(await importCrontab(getFixturePath("system.crontab"), { system: true }));
    expect(config.options.map(({ user }) => user)).to.deep.equal([
      "root",
      "www-data",
      "backup",
      "root",
      "root",
      "nobody",
    ]);
    expect(config.options[3].command).to.equal('[ "$(date -d tomorrow +%d)" = 01 ] && echo month-end');
    expect(listFireTimes(config, "echo-office", 7, TUESDAY).slice(-2)).to.deep.equal([
      "2030-01-01 08:55",
      "2030-01-01 09:05",
    ]);
    expect(listFireTimes(config, "echo-odd-mondays", 2, TUESDAY)).to.deep.equal([
      "2030-01-07 03:00",
      "2030-01-21 03:00",
    ]);
    expect(listFireTimes(config, "echo-half-year", 1, TUESDAY)).to.deep.equal(["2030-07-01 00:00"]);
    expectDiagnostics(config.warnings, [
      ["system.crontab:3", "MAILTO"],
      ["system.crontab:10", "newline"],
    ]);
  });

  it("converts MAILTO and MAILFROM to mail rules for the lines below them", async () => {
    const smtp = "${SMTP_URL}";
    const single = await convertAndLoad("MAILTO=ops@example.com\n@daily a\nX=1\n@daily b\n");
    expect(single.notifications.notify).to.deep.equal([{ mail: { to: "ops@example.com", smtp } }]);
    expect(single.warnings.join()).to.contain("SMTP_URL");
    const mixed = await convertAndLoad(
      '@daily a\nMAILTO="root, b@example.com"\nMAILFROM=cron@example.com\n@daily b\n@daily c\nMAILTO=""\n@daily d\n',
    );
    expect(mixed.notifications.notify).to.deep.equal([
      { mail: { to: ["root@localhost", "b@example.com"], from: "cron@example.com", smtp }, jobs: ["b", "c"] },
    ]);
    expect(mixed.warnings.join()).to.contain("root@localhost");
  });

  it("suggests --system if a command starts with a common user name", async () => {
    expect((await importCrontab(getFixturePath("system.crontab"))).warnings.join()).to.contain("--system");
  });

  it("applies a variable to later lines only, and expands nothing in it", async () => {
    const { options } = await convertAndLoad(
      "@daily a",
      "HOME='/srv/x '",
      "PATH=${HOME}/bin:$PATH",
      "@daily b ${HOME} x=1",
    );
    expect(options[0]).to.deep.equal({ command: "a", cwd: "~" });
    expect(options[1]).to.include({ command: "b ${HOME} x=1", cwd: "/srv/x " });
    expect(new Secrets({}).resolve(options[1].env.PATH, "env")).to.equal("${HOME}/bin:$PATH");
  });

  it("handles backslashes as cron does", async () => {
    const { options } = await convertAndLoad(String.raw`@daily printf 'a\n' \\%50\%%`);
    expect(options[0]).to.include({ command: String.raw`printf 'a\n' \\`, stdin: "50%\n" });
  });

  it("reads cronie's random times, delays and prefixes", async () => {
    const config = await convertAndLoad("RANDOM_DELAY=10", "-10~20 ~ * * * -n a", "0~59/15 * * * * b");
    expect(config.triggers[0].cron).to.match(/^(1\d|20) \d\d? \* \* \*$/);
    expect(config.triggers[1]).to.include({ jitter: "10m" });
    expect(
      listFireTimes(config, "b", 5, "2030-01-01T00:59:59Z").filter((time) => time.includes(" 01:")),
    ).to.have.length(4);
    expectDiagnostics(config.warnings, [
      ["crontab:1", "RANDOM_DELAY"],
      ["crontab:2", '"10~20 ~ * * *"', config.triggers[0].cron],
      ["crontab:2", "-n"],
      ["crontab:3", '"0~59/15 * * * *"', config.triggers[1].cron],
    ]);
  });

  it("converts an entry with a nonexistent date to a job without a trigger", async () => {
    const config = await convertAndLoad("0 0 31 2 * backup");
    expect(config.triggers).to.deep.equal([]);
    expect(getByName(config.jobs, "backup").options.command).to.equal("backup");
    expectDiagnostics(config.warnings, [["crontab:1", '"0 0 31 2 *"']]);
  });

  it("names jobs after their programs, uniquely and without their options", async () => {
    const commands = [
      "cd /srv && php artisan schedule:run",
      "nice -n 5 /opt/backup.sh -pSecret",
      "backup",
      "backup-2",
      "007",
      ":",
      "/usr/bin/flock -n /tmp/sync.lock timeout 5m /usr/bin/python3 /opt/sync.py",
      "test -x /usr/sbin/anacron || ( cd / && run-parts --report /etc/cron.daily )",
      "flock -w 0.5 /var/lock/nightly /opt/rotate.sh",
    ];
    const { jobs } = await convertAndLoad(...commands.map((command) => `@daily ${command}`));
    expect(jobs.map(({ name }) => name)).to.deep.equal([
      "artisan-schedule-run",
      "backup",
      "backup-2",
      "backup-2-2",
      "007",
      "job",
      "sync",
      "run-parts",
      "rotate",
    ]);
  });

  it("preserves any command and value exactly", async () => {
    const unit = fc.oneof(
      fc.constantFrom(..."#:'\"{}[]*&!|>-~, \t\u2028\u0085\u001b"),
      fc.string({ unit: "grapheme", maxLength: 2 }),
    );
    const text = fc.string({ unit }).map((raw) => raw.replace(/[%\\]/g, ""));
    const property = fc.asyncProperty(text, async (value) => {
      const { options } = await convertAndLoad(`# ${value}`, `V="${value}"`, `@daily x ${value};%${value}.`);
      expect(options[0]).to.deep.include({ command: `x ${value};`, stdin: `${value}.\n`, env: { V: value } });
    });
    await fc.assert(property, { seed: 8, numRuns: 150 });
  });

  for (const [line, ...values] of [
    ["61 * * * * a", "61", "59"],
    ["* * * * backup", "NAME=value"],
    ["* * * * /bin/backup --all", "cron expression", "/bin/backup"],
    ["@sometimes a", "cron expression", "@sometimes"],
    ["CRON_TZ=Mars/Olympus", "Mars/Olympus"],
    ["@daily %input", "command", "%"],
  ]) {
    it(`rejects the line ${line}`, async () => {
      const message = await captureConfigError({ crontab: `@daily valid\n${line}\n` }, importCrontab);
      expectDiagnostic(message, "crontab:2", values);
    });
  }

  it("rejects a crontab with no entries, and a system crontab with no user", async () => {
    expectDiagnostic(await captureConfigError({ crontab: "# nothing\n" }, importCrontab), "crontab:1", ["entries"]);
    const importSystemCrontab = (file: string) => importCrontab(file, { system: true });
    const message = await captureConfigError({ crontab: "@daily /bin/backup --all\n" }, importSystemCrontab);
    expectDiagnostic(message, "crontab:1", ["--system"]);
  });
});
