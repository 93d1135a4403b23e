// Converts Windows and Java time zone names to IANA names.
import { WINDOWS_TO_IANA_MAP } from "windows-iana";
import { validateTimeZone } from "../../time/zone/zone.ts";
import { validateAt } from "../source.ts";
import type { Warnings } from "../warnings.ts";
import type { XmlElement } from "./xml.ts";

/** CLDR's territory 001 has the default IANA zone for each Windows name. */
const WINDOWS_ZONES = new Map(
  WINDOWS_TO_IANA_MAP.filter(({ territory }) => territory === "001").map(({ windowsName, iana }) => [
    windowsName.toLowerCase(),
    iana[0],
  ]),
);
/** Intl resolves these as Java does, which is often not what users expect: BST is Asia/Dhaka. */
const JAVA_ABBREVIATION_PATTERN =
  /^(ACT|AET|AGT|ART|AST|BET|BST|CAT|CNT|CST|CTT|EAT|ECT|IET|IST|JST|MIT|NET|NST|PLT|PNT|PRT|PST|SST|VST)$/;

/** Throws for an unknown name, where Quartz falls back to GMT. */
export function resolveQuartzTimeZone(element: Pick<XmlElement, "text" | "origin">, warnings: Warnings): string {
  const { text, origin } = element;
  if (!JAVA_ABBREVIATION_PATTERN.test(text))
    return validateAt(origin, () => validateTimeZone(WINDOWS_ZONES.get(text.toLowerCase()) ?? text));
  const { timeZone } = new Intl.DateTimeFormat("en-US", { timeZone: text }).resolvedOptions();
  warnings.add(origin, `${text} is interpreted as ${timeZone}, as in Java. Use an IANA name to avoid ambiguity.`);
  return timeZone;
}
