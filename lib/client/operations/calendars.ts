import type { CalendarInfo } from "../../model/info.ts";
import { cloneJson } from "../../model/to-info.ts";
import { type CalendarInput, parseCalendar } from "../../time/calendar/calendar.ts";
import { removeCalendar, setCalendar } from "../../transitions/triggers/calendars.ts";
import { defineCommand, defineListing, defineQuery } from "../operation.ts";
import { parseCalendarName, parseNoInput } from "./parsers.ts";

export const calendarOperations = {
  /** Stores or replaces a calendar, and recomputes the triggers that use it. */
  setCalendar: defineCommand({
    parse: (context, name: string, input: CalendarInput) => ({
      id: parseCalendarName(context, name),
      calendar: parseCalendar(input),
    }),
    run: (changeSet, { id, calendar }, config) => setCalendar(changeSet, id, calendar, config),
  }),

  removeCalendar: defineCommand({ parse: parseCalendarName, run: removeCalendar }),

  getCalendar: defineQuery({
    parse: parseCalendarName,
    run: (view, id): CalendarInput | undefined => cloneJson(view.get("calendars", id)?.calendar),
  }),

  listCalendars: defineListing({
    parse: parseNoInput,
    run: async (store): Promise<CalendarInfo[]> =>
      (await store.list("calendars")).map(({ id, calendar }) => ({ name: id, calendar: cloneJson(calendar) })),
  }),
};
