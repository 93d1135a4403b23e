// Measures the time to load and validate a config. Run `npm run build`, then `node bench/config.mjs [JOBS…]`.
// Each measurement runs in a new process, and includes importing the format's libraries.
import { execFileSync } from "node:child_process";
import { mkdtempDisposableSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const createCron = (i) => `${i % 60} ${Math.floor(i / 60) % 60} ${i % 24} * * ?`;
const createArray = (length, createItem) => Array.from({ length }, (_, i) => createItem(i));
const createJob = (i) => ({ command: `./job.sh ${i}`, overlap: "skip", triggers: [{ cron: createCron(i) }] });
const formatYamlJob = (i) =>
  `  job-${i}:\n    command: ./job.sh ${i}\n    overlap: skip\n    triggers:\n      - cron: "${createCron(i)}"\n`;
const formatXmlJob = (i) => `  <job><name>job-${i}</name><job-class>com.example.Job</job-class></job>
  <trigger><cron><name>job-${i}</name><job-name>job-${i}</job-name><cron-expression>${createCron(i)}</cron-expression></cron></trigger>\n`;

const FORMATS = {
  yaml: (count) => `jobs:\n${createArray(count, formatYamlJob).join("")}`,
  json: (count) => JSON.stringify({ jobs: Object.fromEntries(createArray(count, (i) => [`job-${i}`, createJob(i)])) }),
  xml: (count) =>
    `<job-scheduling-data><schedule>\n${createArray(count, formatXmlJob).join("")}</schedule></job-scheduling-data>`,
};

const MEASURE_SCRIPT = `
  const [start, before] = [performance.now(), process.cpuUsage()];
  const { loadConfig } = await import(${JSON.stringify(import.meta.resolve("citrine-scheduler/config"))});
  const jobs = (await loadConfig(process.argv[1])).definitions.jobs.length;
  const [ms, { user, system }] = [Math.round(performance.now() - start), process.cpuUsage(before)];
  const peakMb = Math.round(process.resourceUsage().maxRSS / 1024);
  console.log(JSON.stringify({ jobs, ms, cpuMs: Math.round((user + system) / 1000), peakMb }));`;

const jobCounts = process.argv.length > 2 ? process.argv.slice(2).map(Number) : [10, 10_000, 100_000];
using directory = mkdtempDisposableSync(join(tmpdir(), "citrine-bench-"));
for (const [format, generateConfig] of Object.entries(FORMATS)) {
  for (const count of jobCounts) {
    const file = join(directory.path, `jobs.${format}`);
    writeFileSync(file, generateConfig(count));
    const output = execFileSync(process.execPath, ["--input-type=module", "-e", MEASURE_SCRIPT, file]);
    console.log(JSON.stringify({ format, ...JSON.parse(output) }));
  }
}
