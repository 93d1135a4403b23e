import { expect } from "chai";
import { captureConfigError, expectDiagnostic, expectDiagnostics, getWarnings, loadFiles } from "./helpers.ts";

const YAML = "timeZone: Europe/Berlin\ncalendars:\n  off: { ics: days.ics }";
/** The first event begins on line 3. A space in an event becomes a line break. */
const createIcs = (...events: string[]) =>
  [
    "BEGIN:VCALENDAR",
    "VERSION:2.0",
    ...events.flatMap((event) => ["BEGIN:VEVENT", ...event.split(" "), "END:VEVENT"]),
    "END:VCALENDAR",
    "",
  ].join("\r\n");
const createFiles = (content: string | Buffer) => ({ "citrine.yaml": YAML, "days.ics": content });
const loadHolidays = async (content: string | Buffer) =>
  (await loadFiles(createFiles(content))).definitions.calendars.off.exclude;
const XMAS = "DTSTART;VALUE=DATE:20901225";

describe("a holiday calendar from an .ics file", () => {
  const CASES: [title: string, events: string[], days: string[]][] = [
    ["one day", [XMAS], ["2090-12-25"]],
    ["an exclusive DTEND", [`${XMAS} DTEND;VALUE=DATE:20901227`], ["2090-12-25", "2090-12-26"]],
    ["a DTEND equal to DTSTART", [`${XMAS} DTEND;VALUE=DATE:20901225`], ["2090-12-25"]],
    ["a duration", [`${XMAS} DURATION:P2D`], ["2090-12-25", "2090-12-26"]],
    ["dates without VALUE=DATE", ["DTSTART:20901225 DTEND:20901226"], ["2090-12-25"]],
    [
      "an event from 00:00 to 23:59",
      ["DTSTART;TZID=Asia/Tokyo:20901225T000000 DTEND;TZID=Asia/Tokyo:20901225T235900"],
      ["2090-12-25"],
    ],
    ["local midnights given in UTC", ["DTSTART:20901224T230000Z DTEND:20901225T230000Z"], ["2090-12-25"]],
    ["a cancelled event", [XMAS, "DTSTART;VALUE=DATE:20900101 STATUS:CANCELLED"], ["2090-12-25"]],
    ["an unbounded rule", ["DTSTART;VALUE=DATE:20981225 RRULE:FREQ=YEARLY"], ["2098-12-25", "2099-12-25"]],
    [
      "the fourth Thursday",
      ["DTSTART;VALUE=DATE:20301128 RRULE:FREQ=YEARLY;BYMONTH=11;BYDAY=4TH;COUNT=3"],
      ["2030-11-28", "2031-11-27", "2032-11-25"],
    ],
    [
      "the last Monday",
      ["DTSTART;VALUE=DATE:20300527 RRULE:FREQ=YEARLY;BYMONTH=5;BYDAY=-1MO;UNTIL=20310526"],
      ["2030-05-27", "2031-05-26"],
    ],
    ["a rule with no occurrences", [`${XMAS} RRULE:FREQ=DAILY;BYMONTH=2;BYMONTHDAY=30`], ["2090-12-25"]],
    ["29 February", ["DTSTART;VALUE=DATE:20920229 RRULE:FREQ=YEARLY"], ["2092-02-29", "2096-02-29"]],
    [
      "consecutive weekdays",
      ["DTSTART;VALUE=DATE:20301227 RRULE:FREQ=DAILY;BYDAY=MO,TU,WE,TH,FR;COUNT=2"],
      ["2030-12-27", "2030-12-30"],
    ],
    [
      "RDATE, EXDATE and RECURRENCE-ID",
      [
        `UID:a ${XMAS} RRULE:FREQ=YEARLY;COUNT=3 EXDATE;VALUE=DATE:20911225 RDATE;VALUE=DATE:20900601,20900602`,
        "UID:a RECURRENCE-ID;VALUE=DATE:20921225 DTSTART;VALUE=DATE:20921227",
      ],
      ["2090-06-01", "2090-06-02", "2090-12-25", "2092-12-27"],
    ],
    ["an empty RRULE", [`${XMAS} RRULE:`], ["2090-12-25"]],
    [
      "a start that the rule does not match",
      [`${XMAS} RRULE:FREQ=MONTHLY;BYMONTHDAY=1;COUNT=2`],
      ["2090-12-25", "2091-01-01"],
    ],
    ["BYHOUR, which a date ignores", [`${XMAS} RRULE:FREQ=DAILY;BYHOUR=1,2;COUNT=2;`], ["2090-12-25", "2090-12-26"]],
    [
      "an UNTIL at the end of a day in UTC",
      [`${XMAS} RRULE:FREQ=DAILY;UNTIL=20901226T235959Z`],
      ["2090-12-25", "2090-12-26"],
    ],
    [
      "an UNTIL at a local midnight",
      ["DTSTART;TZID=Asia/Tokyo:20901225T000000 DURATION:P1D RRULE:FREQ=DAILY;UNTIL=20901225T150000Z"],
      ["2090-12-25", "2090-12-26"],
    ],
    ["EXRULE", [`${XMAS} RRULE:FREQ=DAILY;COUNT=3 EXRULE:FREQ=MONTHLY;BYMONTHDAY=26`], ["2090-12-25", "2090-12-27"]],
    [
      "periods in RDATE",
      [`${XMAS} RDATE;VALUE=PERIOD:20900401T000000/P2D,20900501T000000/20900503T000000`],
      ["2090-04-01", "2090-04-02", "2090-05-01", "2090-05-02", "2090-12-25"],
    ],
    [
      "RANGE=THISANDFUTURE",
      [
        `UID:a ${XMAS} RRULE:FREQ=YEARLY;COUNT=5`,
        "UID:a RECURRENCE-ID;RANGE=THISANDFUTURE;VALUE=DATE:20911225 DTSTART;VALUE=DATE:20911227 DURATION:P2D",
        "UID:a RECURRENCE-ID;RANGE=THISANDFUTURE;VALUE=DATE:20931225 DTSTART;VALUE=DATE:20931225 STATUS:CANCELLED",
      ],
      ["2090-12-25", "2091-12-27", "2091-12-28", "2092-12-27", "2092-12-28"],
    ],
  ];
  for (const [title, events, days] of CASES) {
    it(`reads ${title}`, async () => {
      expect(await loadHolidays(createIcs(...events))).to.deep.equal(days);
    });
  }

  // The counts are python-dateutil's, plus the start if the rule does not match it.
  for (const [start, rule, dayCount] of [
    ["20270802", "FREQ=YEARLY;BYWEEKNO=31,32;BYDAY=MO,TU,WE,TH,FR", 130],
    ["20271231", "FREQ=YEARLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1", 13],
    ["20270517", "FREQ=YEARLY;BYWEEKNO=20;BYDAY=MO", 13],
    ["20270517", "FREQ=YEARLY;BYDAY=20MO", 13],
    ["20270331", "FREQ=YEARLY;BYMONTH=3,6,9,12;BYMONTHDAY=-1", 52],
    ["20270331", "FREQ=MONTHLY;INTERVAL=3;BYMONTHDAY=28,29,30,31;BYSETPOS=-1", 52],
    ["20270104", "FREQ=WEEKLY;BYDAY=MO,FR;BYSETPOS=1", 678],
    ["20270331", "FREQ=YEARLY;BYMONTH=3,6,9,12;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1", 14],
    ["20271126", "FREQ=YEARLY;BYMONTH=11;BYDAY=FR;BYMONTHDAY=-2,-3,-4,-5,-6,-7,-8", 13],
    ["20270131", "FREQ=DAILY;BYMONTHDAY=-1", 156],
    ["20280229", "FREQ=YEARLY;COUNT=3", 3],
    ["20270115", "FREQ=YEARLY;BYMONTHDAY=15", 156],
  ]) {
    it(`expands ${rule} to ${dayCount} days before 2040`, async () => {
      const days = await loadHolidays(createIcs(`DTSTART;VALUE=DATE:${start} RRULE:${rule}`));
      expect(days.filter((day) => day < "2040")).to.have.length(dayCount);
    });
  }

  for (const [title, kind, holiday, ignored] of [
    ["Apple's make-up working day", "working day", "", "X-APPLE-SPECIAL-DAY:ALTERNATE-WORKDAY"],
    ["a make-up working day named in the summary", "working day", "", "SUMMARY:劳动节（班）"],
    ["an unmarked event among marked days off", "observance", "X-APPLE-SPECIAL-DAY:WORK-HOLIDAY", "SUMMARY:Equinox"],
    ["Google's observance", "observance", "DESCRIPTION:Public~holiday", "DESCRIPTION:Observance\\nTo~hide"],
    [
      "Google's observance in German",
      "observance",
      "",
      "UID:1@google.com DESCRIPTION:Gedenktag\\nIn~Google~Kalender~>~Feiertage",
    ],
    ["the category Observance", "observance", "CATEGORIES:Holiday,Observance", "CATEGORIES:Observance"],
  ]) {
    it(`ignores ${title}, with a warning`, async () => {
      const content = createIcs(`DTSTART;VALUE=DATE:20900504 ${ignored}`, `${XMAS} ${holiday}`.trim());
      const config = await loadFiles(createFiles(content.replaceAll("~", " ")));
      expect(config.definitions.calendars.off.exclude).to.deep.equal(["2090-12-25"]);
      expectDiagnostics(getWarnings(config), [["days.ics:3:1", kind]]);
    });
  }

  it("loads a file that has only a make-up working day", async () => {
    expect(await loadHolidays(createIcs(`${XMAS} X-APPLE-SPECIAL-DAY:ALTERNATE-WORKDAY`))).to.deep.equal([]);
  });

  it("reads a BOM, bare line feeds, padding, a fold inside a character and concatenated files", async () => {
    const folded = Buffer.from(createIcs(`${XMAS} SUMMARY:No\xc3|\xabl`).replace("|", "\r\n "), "latin1");
    for (const content of [
      `\ufeff${createIcs(XMAS)}`,
      createIcs(XMAS).replaceAll("\r\n", "  \n"),
      folded,
      createIcs(XMAS) + createIcs(XMAS),
    ]) {
      expect(await loadHolidays(content)).to.deep.equal(["2090-12-25"]);
    }
  });

  it("merges with exclude, works as a base calendar, and is listed in config.files", async () => {
    const config = await loadFiles({
      "citrine.yaml":
        "calendars:\n  off: { type: weekly, exclude: [SUN], base: { ics: days.ics, exclude: [2090-01-02] } }",
      "days.ics": createIcs(XMAS),
    });
    expect(config.definitions.calendars.off.base).to.deep.equal({
      type: "holiday",
      exclude: ["2090-01-02", "2090-12-25"],
    });
    expect(config.files[1]).to.match(/days\.ics$/);
  });

  it("warns about events that are not all-day, and about a last holiday in the past", async () => {
    const meeting = "SUMMARY:Party DTSTART:20011224T180000 DTEND:20011224T220000";
    const config = await loadFiles(createFiles(createIcs("DTSTART;VALUE=DATE:20011225", meeting)));
    expect(config.definitions.calendars.off.exclude).to.deep.equal(["2001-12-25"]);
    expectDiagnostics(getWarnings(config), [
      ["days.ics:6:1", "Party"],
      ["days.ics:1:1", "2001-12-25"],
    ]);
  });

  const INVALID_FILES: [title: string, content: string, line: number, ...values: string[]][] = [
    ["an HTML page", "<html>Sign in</html>", 1, "BEGIN:VCALENDAR"],
    ["a truncated file", createIcs(XMAS).slice(0, -16), 5, "END:VCALENDAR", "truncated"],
    ["a malformed line", createIcs(`${XMAS} oops`), 5, "oops"],
    ["a calendar with no holidays", createIcs(), 1, "all-day"],
    ["an event with no start", createIcs(XMAS, "SUMMARY:x"), 6, "DTSTART", "missing"],
    ["a nonexistent date", createIcs("DTSTART;VALUE=DATE:20900231"), 3, "DTSTART", "date"],
    ["another calendar system", createIcs(`${XMAS} RRULE:RSCALE=CHINESE;FREQ=YEARLY`), 3, "RSCALE=CHINESE"],
    ["an unknown part of a rule", createIcs(`${XMAS} RRULE:FREQ=YEARLY;BYEASTER=0`), 3, "BYEASTER"],
    ["an hourly rule", createIcs(`${XMAS} RRULE:FREQ=HOURLY`), 3, "RRULE", "FREQ=HOURLY"],
    ["an event that exceeds the day limit", createIcs(`${XMAS} DTEND;VALUE=DATE:99991231`), 3, "100000"],
  ];
  for (const [title, content, line, ...values] of INVALID_FILES) {
    it(`rejects ${title}`, async () => {
      expectDiagnostic(await captureConfigError(createFiles(content)), `days.ics:${line}`, values);
    });
  }
});
