import { z } from "zod";
import { type Alert, alertChannel } from "../../transitions/monitoring/alerts.ts";
import { noInput } from "./input-schemas.ts";
import * as results from "./result-schemas.ts";
import { defineRoute } from "./route.ts";

const MAX_WAITING_NOTIFICATIONS = 200;

const notification = z.strictObject({
  at: results.timestamp,
  destination: z.string().describe('Such as "webhook 1". The address is a secret.'),
  event: z.string(),
  subject: z.string(),
});

export const notificationRoutes = {
  "GET /api/notifications": defineRoute({
    operationId: "listNotifications",
    summary: "List the undelivered notifications, and the latest deliveries",
    input: noInput,
    result: z.strictObject({
      waiting: z.array(notification.extend({ attempt: z.int() })),
      deliveries: z.array(notification.extend({ error: z.string().optional() })).describe("Newest first."),
    }),
    async handle({ scheduler }) {
      const messages = await scheduler.store.list("outbox", {
        after: alertChannel.name,
        limit: MAX_WAITING_NOTIFICATIONS,
      });
      const waiting = messages
        .filter(({ handler }) => handler.split("/", 1)[0] === alertChannel.name)
        .map(({ payload, attempt }) => {
          const { at, destination, event, monitor } = JSON.parse(payload) as Alert;
          return { at: new Date(at), destination, event: event as string, subject: monitor, attempt };
        });
      return { waiting, deliveries: await scheduler.listDeliveries() };
    },
  }),
};
