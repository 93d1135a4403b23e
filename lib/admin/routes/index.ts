import type { z } from "zod";
import { enqueueRoutes } from "./enqueue.ts";
import { fireRoutes } from "./fires.ts";
import { historyRoutes } from "./history.ts";
import { jobRoutes } from "./jobs.ts";
import { logRoutes } from "./logs.ts";
import { notificationRoutes } from "./notifications.ts";
import { queueRoutes } from "./queue.ts";
import { scheduleRoutes } from "./schedule.ts";
import { systemRoutes } from "./system.ts";
import { triggerRoutes } from "./triggers.ts";

export const routes = {
  ...systemRoutes,
  ...scheduleRoutes,
  ...triggerRoutes,
  ...jobRoutes,
  ...enqueueRoutes,
  ...fireRoutes,
  ...historyRoutes,
  ...logRoutes,
  ...queueRoutes,
  ...notificationRoutes,
};

/** A method and a path, such as "GET /api/status". */
export type RouteName = keyof typeof routes;
export type ApiInput<R extends RouteName> = z.input<(typeof routes)[R]["input"]>;
export type ApiResult<R extends RouteName> = Serialized<Awaited<ReturnType<(typeof routes)[R]["handle"]>>>;

type Serialized<T> = T extends Date
  ? string
  : T extends string
    ? T
    : T extends object
      ? { [K in keyof T]: Serialized<T[K]> }
      : T;
