import { CitrineError, getErrorMessage } from "../../../lib/common/errors.ts";
import { pluralize } from "../../../lib/common/format.ts";
import { type Destination, parseNotificationOptions } from "../../../lib/model/input/notification-rules.ts";
import { deliverNotification } from "../../../lib/notifications/delivery.ts";
import { createTestNotification } from "../../../lib/notifications/notification.ts";
import { setSecretVariables } from "../../../lib/secrets/environment.ts";
import { readConfig } from "../../config.ts";
import type { ConfigOptions } from "../../options.ts";
import { printResult, withProgress } from "../../output/output.ts";

/** Sends directly, so it needs neither the store nor a running scheduler. */
export default async function testNotifications(options: ConfigOptions): Promise<void> {
  const config = await readConfig(options);
  setSecretVariables(config.variables);
  const { destinations } = parseNotificationOptions(config.notifications);
  if (destinations.length === 0) {
    throw new CitrineError(
      "INVALID_CONFIG",
      `${options.config} has no notification rules. Add one, such as notify: [{ webhook: "\${ALERT_URL}" }].`,
    );
  }
  const results = await withProgress("Sending", () => Promise.all(destinations.map(testDestination)));
  for (const result of results) {
    const { destination, to, ok, error } = result;
    await printResult(options, result, `${destination} (${to}): ${ok ? "sent" : `failed: ${error}`}`);
  }
  const failureCount = results.filter(({ ok }) => !ok).length;
  if (failureCount > 0)
    throw new CitrineError("NOTIFY_FAILED", `${failureCount} of ${pluralize(results.length, "destination")} failed.`);
}

async function testDestination(destination: Destination) {
  const error = await deliverNotification(destination, createTestNotification).then(() => undefined, getErrorMessage);
  return { destination: destination.name, to: formatReceiver(destination), ok: error === undefined, error };
}

/** Omits a webhook's path, which is a secret. */
function formatReceiver(destination: Destination): string {
  if ("mail" in destination) return [destination.mail.to].flat().join(", ");
  return URL.parse(destination.webhook)?.host ?? /\$\{[^}]+\}/.exec(destination.webhook)?.[0] ?? "";
}
