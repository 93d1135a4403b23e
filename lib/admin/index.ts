export type { AdminDependencies } from "./dependencies.ts";
export { type AdminOptions, createAdmin, type FetchHandler } from "./server/admin.ts";
export { type Dashboard, type ServerHandle, serveDashboard, serveSocket } from "./server/serve.ts";
export { dashboardToken } from "./server/token.ts";
