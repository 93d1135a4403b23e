// Converts MAILTO and MAILFROM to notification rules.
import type { NotificationRule } from "../../model/input/notification-rules.ts";
import { escapeReferences } from "../../secrets/references.ts";

export const MAIL_RULES_COMMENT =
  "# From MAILTO. It still needs a mail server: set SMTP_URL, such as smtp://localhost or\n" +
  "# smtp://user:password@host:587, and check it with `citrine notify --test`.\n";

/** Cron passes a bare user name to the local mail server, but SMTP needs a domain. */
const toAddress = (text: string): string => escapeReferences(text.includes("@") ? text : `${text}@localhost`);

const splitRecipients = (mailTo: string): string[] => mailTo.split(/[\s,;]+/).filter(Boolean);

export function describeMailImport(mailTo: string): string {
  const localNames = splitRecipients(mailTo).filter((recipient) => !recipient.includes("@"));
  const addressHint = localNames.map((name) => ` Unless that server is local, replace ${toAddress(name)}.`).join("");
  return `MAILTO is imported as a notify rule, which needs a mail server: set SMTP_URL, such as smtp://localhost.${addressHint} Citrine mails failures and missed runs, not the output of a successful run.`;
}

/** Returns one rule for each combination of recipients and sender. It lists its jobs unless it applies to all. */
export function buildMailRules(variablesByJob: ReadonlyMap<string, ReadonlyMap<string, string>>): NotificationRule[] {
  const groups = Map.groupBy(variablesByJob, ([, variables]) => {
    const to = splitRecipients(variables.get("MAILTO") ?? "").map(toAddress);
    const from = variables.get("MAILFROM");
    return JSON.stringify({ to: to.length > 1 ? to : to[0], from: from ? toAddress(from) : undefined });
  });
  return [...groups]
    .map(([addresses, jobs]) => ({
      mail: { ...JSON.parse(addresses), smtp: `\${SMTP_URL}` },
      jobs: groups.size > 1 ? jobs.map(([name]) => name) : undefined,
    }))
    .filter(({ mail }) => mail.to !== undefined);
}
