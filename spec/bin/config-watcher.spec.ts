import { expect } from "chai";
import { ConfigWatcher } from "../../bin/service/config-watcher.ts";
import { createProject } from "./project.ts";

describe("the config watcher", () => {
  const CONFIG = "jobs:\n  a:\n    command: rm -r /srv/cache/old\n  b:\n    command: make all\n";

  async function createWatcher() {
    const project = createProject(CONFIG);
    const watcher = new ConfigWatcher({ config: project.resolvePath("citrine.yaml") });
    await watcher.read();
    return { project, watcher };
  }

  it("never loads a truncated command, at any truncation offset", async () => {
    for (let length = 0; length < CONFIG.length; length++) {
      const { project, watcher } = await createWatcher();
      project.writeFile("citrine.yaml", CONFIG.slice(0, length));
      const jobs = await watcher.read().then(
        ({ definitions }) => definitions.jobs,
        (error) => (error.code === "INVALID_CONFIG" ? [] : Promise.reject(error)),
      );
      for (const { options } of jobs) expect(options.command).to.be.oneOf(["rm -r /srv/cache/old", "make all"]);
    }
  });

  it("loads a shortened command that ends with a newline, and a new last line without one", async () => {
    const { project, watcher } = await createWatcher();
    for (const [lastLine, command] of [
      ["make\n", "make"],
      ["make test", "make test"],
    ]) {
      project.writeFile("citrine.yaml", CONFIG.replace("make all\n", lastLine));
      expect(watcher.isStale).to.equal(true);
      expect((await watcher.read()).definitions.jobs[1].options.command).to.equal(command);
      expect(watcher.isStale).to.equal(false);
    }
  });

  describe("with a job that ends the file", () => {
    const LINES = [
      "jobs:",
      "  first:",
      "    command: make all",
      "  clean:",
      "    command:",
      "      - clean",
      "      - --dry-run",
      "    triggers:",
      "      - name: day",
      "        every: 1h",
      "        misfire: do-nothing",
      "      # Weekends too",
      "      - name: night",
      "        every: 2h",
      "        misfire: do-nothing",
      "    timeout: 1h",
      "    group: ops",
    ];

    async function createReader(lines = LINES, newline = "\n") {
      const format = (each: string[]) => each.map((line) => line + newline).join("");
      const project = createProject(format(lines));
      const watcher = new ConfigWatcher({ config: project.resolvePath("citrine.yaml") });
      const initial = await watcher.read();
      const readLines = (each: string[]) => {
        project.writeFile("citrine.yaml", format(each));
        return watcher.read();
      };
      return { initial, readLines, watcher };
    }

    const EDITS = {
      "no edit": (line) => line,
      "an edit to another job": (line) => line.replace("make all", "make test"),
      "an edit to the same job": (line) => line.replace("every: 1h", "every: 3h"),
    };
    for (const [title, edit] of Object.entries(EDITS)) {
      it(`keeps its definition through a write that pauses at every line end, with ${title}`, async () => {
        const { initial, readLines } = await createReader(LINES, title === "no edit" ? "\r\n" : "\n");
        const edited = LINES.map(edit);
        expect((await readLines(edited.slice(0, 3))).definitions.jobs).to.have.length(1);
        for (let count = 4; count < edited.length; count++) {
          const { definitions, warnings } = await readLines(edited.slice(0, count));
          expect(definitions.jobs[0].options.command).to.equal(edited[2].split(": ")[1]);
          expect(definitions.jobs[1]).to.deep.equal(initial.definitions.jobs[1]);
          expect(definitions.triggers).to.deep.equal(initial.definitions.triggers);
          expect(warnings.join()).to.contain('"clean"');
        }
        expect((await readLines(edited)).warnings).to.deep.equal([]);
      });
    }

    it("applies the loss of its last lines once that is confirmed", async () => {
      const { readLines, watcher } = await createReader();
      await readLines(LINES.slice(0, 6));
      watcher.confirmComplete();
      for (let count = 0; count < 2; count++)
        expect((await readLines(LINES.slice(0, 6))).definitions.jobs[1].options.command).to.deep.equal(["clean"]);
    });

    const ENDS_IN_TRIGGER = LINES.slice(0, -2);
    for (const [title, before, after] of [
      ["a new value in its last line", LINES, LINES.with(-1, "    group: dev")],
      ["a replaced last line", LINES, LINES.with(-1, "    retry: 2")],
      ["swapped last lines", LINES, LINES.with(-1, LINES.at(-2)).with(-2, LINES.at(-1))],
      ["a removed inner line", LINES, LINES.toSpliced(6, 1)],
      ["a removed first trigger", ENDS_IN_TRIGGER, ENDS_IN_TRIGGER.toSpliced(8, 3)],
    ]) {
      it(`applies ${title} at once`, async () => {
        const { readLines } = await createReader(before);
        expect((await readLines(after)).warnings).to.deep.equal([]);
      });
    }
  });

  it("watches the files that the config references", async () => {
    const project = createProject("calendars: { off: { ics: off.ics } }\njobs: {}\n");
    const createIcs = (day) => `BEGIN:VCALENDAR\nBEGIN:VEVENT\nDTSTART;VALUE=DATE:${day}\nEND:VEVENT\nEND:VCALENDAR\n`;
    project.writeFile("off.ics", createIcs("20900101"));
    const watcher = new ConfigWatcher({ config: project.resolvePath("citrine.yaml") });
    await watcher.read();
    project.writeFile("off.ics", `${createIcs("20900102")}\n`);
    expect(watcher.isStale).to.equal(true);
  });
});
