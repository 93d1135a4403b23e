import { hash } from "node:crypto";
import { type Context, Hono } from "hono";
import { secureHeaders } from "hono/secure-headers";
import { CitrineError } from "../../common/errors.ts";
import type { AdminDependencies } from "../dependencies.ts";
import { getOverallHealth } from "../monitoring/health.ts";
import { createMetrics } from "../monitoring/metrics.ts";
import { startSampling } from "../monitoring/queue-samples.ts";
import { createApi, createErrorHandler } from "./api.ts";
import { createBearerVerifier } from "./token.ts";

/** The options of `createAdmin`. */
export interface AdminOptions extends AdminDependencies {
  /** Every request for data or an action must send `Authorization: Bearer <token>`. */
  token: string;
  /** The path prefix of requests, such as "/admin/citrine". Omit it if a router strips it. */
  basePath?: string | undefined;
}

/** Serves the dashboard and the HTTP API in any server that supports the Fetch API. */
export type FetchHandler = (request: Request) => Promise<Response>;

/** Served without a token: they contain no data, and the sign-in form is part of them. */
const STATIC_FILES = {
  "/": ["index.html", "text/html"],
  "/main.js": ["main.js", "text/javascript"],
  "/main.css": ["main.css", "text/css"],
  "/icon.svg": ["icon.svg", "image/svg+xml"],
} as const;

/** A router that strips its prefix hides from the server whether the URL ends in a slash, so the page must check. */
const ADD_SLASH_SCRIPT = 'location.pathname.endsWith("/")||location.replace(location.href.replace(/[?#]|$/,"/$&"))';

const SELF = ["'self'"];
const NONE = ["'none'"];

const securityHeaders = secureHeaders({
  contentSecurityPolicy: {
    defaultSrc: NONE,
    scriptSrc: [...SELF, `'sha256-${hash("sha256", ADD_SLASH_SCRIPT, "base64")}'`],
    styleSrc: SELF,
    imgSrc: SELF,
    connectSrc: SELF,
    baseUri: NONE,
    formAction: NONE,
    frameAncestors: NONE,
  },
  xFrameOptions: "DENY",
  // HSTS would also apply to every other site on the embedding application's domain.
  strictTransportSecurity: false,
});

/** Returns one standard fetch handler for the dashboard, the API, `/metrics` and `/health`. */
export function createAdmin(options: AdminOptions): FetchHandler {
  const isAuthorized = createBearerVerifier(options.token);
  const basePath = `/${options.basePath ?? ""}/`.replaceAll(/\/+/g, "/").slice(0, -1);
  const metrics = createMetrics(options);
  startSampling(options.scheduler);
  const app = new Hono({ getPath: (request) => stripBasePath(basePath, new URL(request.url).pathname) });

  app.use(securityHeaders, async (c, next) => {
    c.header("Cache-Control", "no-store");
    await next();
  });
  // The page's links are relative, so its URL must end in a slash.
  app.get(MISSING_SLASH_ROUTE, (c) => c.redirect(`.${basePath.slice(basePath.lastIndexOf("/"))}/`));
  app.all(OUTSIDE_BASE_PATH_ROUTE, (c) => {
    throw new CitrineError(
      "NOT_FOUND",
      `Path ${new URL(c.req.url).pathname} is outside the dashboard's basePath, ${basePath}/.`,
    );
  });
  for (const [path, [file, type]] of Object.entries(STATIC_FILES)) {
    app.get(path, async (c) => {
      const content = (await import("#embedded/page")).default[file] as string;
      const body =
        path === "/" ? content.replace("<title>", (tag) => `<script>${ADD_SLASH_SCRIPT}</script>${tag}`) : content;
      return c.body(body, 200, { "Content-Type": `${type}; charset=utf-8` });
    });
  }
  app.get("/health", (c) => {
    const { ok, failing, state, problems } = getOverallHealth(options);
    // The messages can contain file paths and host names.
    const messages = isAuthorized(c.req.header("authorization")) ? problems : undefined;
    return c.json({ ok, failing, state, problems: messages }, ok ? 200 : 503);
  });

  app.use((c, next) => {
    if (isCrossSite(c))
      throw new CitrineError(
        "CROSS_SITE",
        "Cross-site requests are not allowed. Call the API from the dashboard's own origin.",
      );
    if (isAuthorized(c.req.header("authorization"))) return next();
    c.header("WWW-Authenticate", 'Bearer realm="Citrine"');
    throw new CitrineError(
      "UNAUTHORIZED",
      "The token is missing or invalid. Send it in the header Authorization: Bearer TOKEN.",
    );
  });
  app.get("/metrics", async (c) => c.body(await metrics.metrics(), 200, { "Content-Type": metrics.contentType }));
  app.route("/", createApi(options));
  app.onError(createErrorHandler(options));
  return async (request) => app.fetch(request);
}

// `URL.pathname` encodes spaces, so no request path can equal these.
const MISSING_SLASH_ROUTE = "/missing slash";
const OUTSIDE_BASE_PATH_ROUTE = "/outside base path";

function stripBasePath(basePath: string, path: string): string {
  if (path === basePath) return MISSING_SLASH_ROUTE;
  return path.startsWith(`${basePath}/`) ? path.slice(basePath.length) : OUTSIDE_BASE_PATH_ROUTE;
}

/** The token prevents CSRF, except when an embedding application adds it to every request that has a session cookie. */
function isCrossSite(c: Context): boolean {
  const site = c.req.header("sec-fetch-site");
  if (site) return site !== "same-origin" && site !== "none";
  // Over plain HTTP browsers send `Origin` but not `Sec-Fetch-Site`.
  const origin = c.req.header("origin");
  const host = c.req.header("x-forwarded-host") ?? c.req.header("host") ?? new URL(c.req.url).host;
  return origin !== undefined && origin.replace(/^https?:\/\//, "") !== host;
}
