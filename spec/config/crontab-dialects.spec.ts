import { dirname } from "node:path";
import { expect } from "chai";
import { convertCrontabToYaml, importCrontab } from "../../lib/config/crontab/to-yaml.ts";
import {
  captureConfigError,
  expectDiagnostic,
  expectDiagnostics,
  getWarnings,
  listFireTimes,
  loadFiles,
  writeFiles,
} from "./helpers.ts";

async function convertLines(...lines: string[]) {
  const { yaml, warnings } = convertCrontabToYaml(`${lines.join("\n")}\n`);
  const config = await loadFiles(`timeZone: UTC\n${yaml}`);
  const listTimes = (count: number) => listFireTimes(config, "job", count, "2030-01-01T00:00Z");
  return { ...config.definitions, warnings, listTimes };
}

describe("a Supercronic crontab", () => {
  for (const [fields, expectedTimes] of [
    ["*/20 * * * * * *", ["2030-01-01 00:00:20", "2030-01-01 00:00:40"]],
    ["0 45 4 * * * *", ["2030-01-01 04:45", "2030-01-02 04:45"]],
    ["30 0 9 * * 0,1 *", ["2030-01-06 09:00:30", "2030-01-07 09:00:30"]],
    ["30 0 9 * * 5L *", ["2030-01-25 09:00:30", "2030-02-22 09:00:30"]],
    ["30 0 9 ? * mon#2 2031", ["2031-01-13 09:00:30", "2031-02-10 09:00:30"]],
    ["0 9 1 6 * 2031-2032", ["2031-06-01 09:00", "2032-06-01 09:00"]],
    ["0 0 9 */10 * 3 *", ["2030-01-01 09:00", "2030-01-02 09:00"]],
  ] as const) {
    it(`keeps the times of ${fields}`, async () => {
      const { jobs, listTimes, warnings } = await convertLines(`${fields} job "$(date +%F)"`);
      expect(listTimes(2)).to.deep.equal(expectedTimes);
      expect(jobs[0].options.command).to.equal('job "$(date +%F)"');
      expect(jobs[0].overlap).to.equal("skip");
      expectDiagnostics(warnings, [["crontab:1", "Supercronic"]]);
    });
  }

  it("warns that the sixth of six fields is the year", async () => {
    const { listTimes, warnings } = await convertLines("*/10 * * * * * job");
    expect(listTimes(1)).to.deep.equal(["2030-01-01 00:10"]);
    expectDiagnostic(warnings[1], "crontab:1", ['"*/10 * * * * *"', "year"]);
  });

  for (const fields of ["0 0 9 * * MON", "0 0 9 * * ?", "0 0 9 * * 1-5", "30 0 9 1 * 1 *"]) {
    it(`rejects ${fields}`, async () => {
      expectDiagnostic(await captureConfigError({ crontab: `${fields} job\n` }, importCrontab), "crontab:1", [fields]);
    });
  }

  it("is not assumed for a command that only resembles a field", async () => {
    const commands = ["7z a x", "mon check", "2to3 x"];
    const { jobs } = await convertLines(...commands.map((command) => `0 0 * * * ${command}`));
    expect(jobs.map(({ options }) => options.command)).to.deep.equal(commands);
  });
});

describe("a step as large as its field", () => {
  for (const [expression, expectedTimes] of [
    ["*/60 * * * *", ["2030-01-01 01:00", "2030-01-01 02:00"]],
    ["5-50/90,30 * * * *", ["2030-01-01 00:05", "2030-01-01 00:30"]],
    ["0 */36 * * *", ["2030-01-02 00:00", "2030-01-03 00:00"]],
    ["0 0 */45 * *", ["2030-02-01 00:00", "2030-03-01 00:00"]],
    ["0 0 */100,1-7 * MON", ["2030-01-07 00:00", "2030-02-04 00:00"]],
    ["0 0 1-7 * */14", ["2030-01-06 00:00", "2030-02-03 00:00"]],
  ] as const) {
    it(`is rewritten in the crontab entry ${expression}`, async () => {
      const { listTimes, warnings, triggers } = await convertLines(`${expression} job`);
      expect(listTimes(2)).to.deep.equal(expectedTimes);
      expectDiagnostics(warnings, [["crontab:1", `"${expression}"`, `"${triggers[0].cron}"`]]);
    });
  }

  it("is rewritten in a Quartz file, whose trigger listeners are only reported", async () => {
    const config = await loadFiles({
      "jobs.xml": `<quartz><trigger-listener name="log" class-name="shop.Log"/>
        <job><job-detail><name>a</name><job-class>shop.A</job-class></job-detail>
        <trigger><cron><name>a</name><trigger-listener-ref>log</trigger-listener-ref>
        <cron-expression>/60 15/120 */24 * * ?</cron-expression></cron></trigger></job></quartz>`,
    });
    expect(config.definitions.triggers[0].cron).to.equal("0 15 0 * * ?");
    expectDiagnostics(getWarnings(config), [
      ["jobs.xml:1", "trigger-listener"],
      ["jobs.xml:4", "15/120", "0 15 0 * * ?"],
      ["jobs.xml:3", "listeners"],
    ]);
  });

  it("is rejected in a YAML config", async () => {
    const message = await captureConfigError('jobs: { a: { command: x, triggers: [{ cron: "*/90 * * * *" }] } }');
    expectDiagnostic(message, "citrine.yaml:1", ["90"]);
  });
});

describe("a crontab line that may not mean what it says", () => {
  for (const [line, value] of [
    ["0 22-2 * * * job", "22-2"],
    ["0 0 * * fri-mon job", "fri-mon"],
    ["0 0 1 3,nov-feb * job", "nov-feb"],
    ["@daily svc_reports /opt/report", "svc_reports"],
    ["0 0 * * * j.doe cd /srv && make", "j.doe"],
    ["0 0 * * * shop php artisan schedule:run", "shop"],
    ["0 0 * * * job 'report-%d'", "%"],
    ["0 0 * * * job > /var/log/$(date +%F).log", "%"],
    ["0 0 * * * job `date +%F`", "%"],
    ["0 0 * * * date +%s", "%"],
  ]) {
    it(`gets a warning: ${line}`, async () => {
      expectDiagnostics((await convertLines(line)).warnings, [["crontab:1", value]]);
    });
  }

  it("gets no warning if it is ordinary", async () => {
    const commands = [
      "php /srv/cron.php",
      "find /tmp -delete",
      "certbot renew",
      `mail -s "it's" ops%Hello`,
      "cd /srv && x",
    ];
    expect((await convertLines(...commands.map((command) => `0 0 * * 5-7 ${command}`))).warnings).to.deep.equal([]);
  });

  it("reads CRON_TZ as POSIX does, with a warning", async () => {
    const { triggers, warnings } = await convertLines("CRON_TZ=UTC+3", "@daily a", "CRON_TZ=:Asia/Tokyo", "@daily b");
    expect(triggers.map(({ timeZone }) => timeZone)).to.deep.equal(["-03:00", "Asia/Tokyo"]);
    expectDiagnostics(warnings, [
      ["crontab:1", "CRON_TZ", "-03:00"],
      ["crontab:3", "CRON_TZ", "Asia/Tokyo"],
    ]);
  });
});

describe("a directory of crontabs", () => {
  const importParent = (file: string) => importCrontab(dirname(file));

  it("becomes one config, without the files that cron ignores", async () => {
    const file = writeFiles({
      backup: "DEST=/mnt\n0 2 * * * root /opt/run.sh a\n",
      report: "0 3 * * * shop /opt/run.sh b\n",
      "report.dpkg-old": "0 4 * * * shop /opt/run.sh c\n",
      ".placeholder": "x",
      disabled: "# 0 5 * * * root x\n",
      empty: "",
    });
    const { yaml, warnings } = await importParent(file);
    const { jobs } = (await loadFiles(yaml)).definitions;
    expect(jobs.map(({ name, options }) => [name, options.user, options.command, options.env])).to.deep.equal([
      ["run-a", "root", "/opt/run.sh a", { DEST: "/mnt" }],
      ["run-b", "shop", "/opt/run.sh b", undefined],
    ]);
    expectDiagnostics(getWarnings({ file, warnings }), [["report.dpkg-old", "skipped"]]);
  });

  it("takes the user from the file name in a spool directory", async () => {
    const { yaml } = await importParent(writeFiles({ "crontabs/j.doe": "@daily /opt/run.sh\n" }));
    expect((await loadFiles(yaml)).definitions.jobs[0].options).to.include({ user: "j.doe", command: "/opt/run.sh" });
  });

  it("is rejected as a whole for one invalid line, or if it has no entries", async () => {
    const files = { a: "@daily root x\n", b: "\n61 * * * * root x\n" };
    expectDiagnostic(await captureConfigError(files, importParent), "b:2", ["61"]);
    expect(await captureConfigError({ "a.cron": "@daily root x\n" }, importParent)).to.contain("a.cron");
  });
});
