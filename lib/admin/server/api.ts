import { type Context, Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import type { z } from "zod";
import { CitrineError, getErrorMessage, type InputPath } from "../../common/errors.ts";
import { formatValue } from "../../common/validation.ts";
import { type ApiErrorBody, MASK_SECRETS_HEADER } from "../api-client.ts";
import type { AdminDependencies } from "../dependencies.ts";
import { routes } from "../routes/index.ts";
import type { Route } from "../routes/route.ts";
import { maskSecrets } from "./mask-secrets.ts";
import { buildOpenApiDocument } from "./openapi.ts";

const MAX_BODY_BYTES = 2 * 1024 * 1024;
const MAX_REPORTED_ISSUES = 3;

const HTTP_STATUS_BY_CODE: Readonly<Record<string, ContentfulStatusCode>> = {
  UNAUTHORIZED: 401,
  CROSS_SITE: 403,
  FORBIDDEN: 403,
  READ_ONLY: 403,
  NOT_FOUND: 404,
  WRONG_METHOD: 405,
  ALREADY_EXISTS: 409,
  IN_USE: 409,
  CONFLICT: 409,
  TOO_LARGE: 413,
  NOT_JSON: 415,
  NEVER_FIRES: 400,
  UNSUPPORTED: 400,
};

export const limitBodySize = bodyLimit({ maxSize: MAX_BODY_BYTES, onError: rejectLargeBody });

/** Serves everything under /api. It does no authentication; the server that mounts it must. */
export function createApi(dependencies: AdminDependencies): Hono {
  const api = new Hono();
  api.post("/api/*", (_, next) => (dependencies.readOnly ? rejectReadOnly() : next()));
  api.post("/api/*", limitBodySize);
  for (const [routeName, route] of Object.entries<Route>(routes)) {
    const [method, path] = routeName.split(" ") as [string, string];
    api.on(method, path, async (c) => {
      const input = validateInput(route.input, method === "GET" ? readQuery(c) : await readJsonBody(c));
      const result = (await route.handle(dependencies, input, () => c.req.raw.signal)) as object;
      // The result of an action contains no data, and a failed read must not hide that it was applied.
      if (method !== "GET" || c.req.header(MASK_SECRETS_HEADER) !== "true") return c.json(result);
      const quotedFireIds = (await route.listQuotedFires?.(dependencies, input)) ?? [];
      return c.json(await maskSecrets(dependencies.scheduler, result, quotedFireIds));
    });
  }
  api.get("/api/openapi.json", (c) => c.json(buildOpenApiDocument()));
  api.all("*", rejectUnknownRoute);
  return api.onError(createErrorHandler(dependencies));
}

export function createErrorHandler({ scheduler }: AdminDependencies): (error: Error, c: Context) => Response {
  return (error, c) => {
    if (error instanceof CitrineError) {
      const { code, message, path } = error;
      // Any other code comes from the store or the broker, and may be transient.
      const status = HTTP_STATUS_BY_CODE[code] ?? (code.startsWith("INVALID_") ? 400 : 503);
      return c.json({ error: { code, message, path } } satisfies ApiErrorBody, status);
    }
    scheduler.logger.error({ err: error, path: c.req.path }, "API request failed");
    return c.json({ error: { code: "INTERNAL", message: getErrorMessage(error) } } satisfies ApiErrorBody, 500);
  };
}

function readQuery(c: Context): Record<string, string> {
  return Object.fromEntries(Object.entries(c.req.queries()).map(([field, values]) => [field, values?.join(",") ?? ""]));
}

async function readJsonBody(c: Context): Promise<unknown> {
  const contentType = c.req.header("content-type") ?? "";
  // An HTML form on another site cannot send this content type.
  if (!/^application\/json\s*(;|$)/i.test(contentType)) {
    throw new CitrineError("NOT_JSON", `Content-Type must be application/json; received ${formatValue(contentType)}.`);
  }
  try {
    return JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(await c.req.arrayBuffer()));
  } catch (cause) {
    throw new CitrineError("INVALID_INPUT", `The request body is not valid UTF-8 JSON: ${getErrorMessage(cause)}.`, {
      cause,
    });
  }
}

function validateInput(schema: z.ZodType, input: unknown): unknown {
  const { data, error } = schema.safeParse(input);
  if (!error) return data;
  const issues = error.issues.slice(0, MAX_REPORTED_ISSUES);
  const messages = issues.map(({ path, message }) => (path.length > 0 ? `${path.join(".")}: ${message}` : message));
  throw new CitrineError("INVALID_INPUT", `${messages.join("; ")}. See /api/openapi.json.`, {
    path: issues[0]?.path as InputPath,
  });
}

function rejectReadOnly(): never {
  throw new CitrineError("READ_ONLY", "This dashboard is read-only. Use the citrine command to make changes.");
}

function rejectLargeBody(): never {
  throw new CitrineError(
    "TOO_LARGE",
    `The request body exceeds ${MAX_BODY_BYTES / 2 ** 20} MiB. Send fewer items per request, or less data.`,
  );
}

function rejectUnknownRoute(c: Context): never {
  const { method, path } = c.req;
  const allowedMethods = ["GET", "POST"].filter((other) => `${other} ${path}` in routes).join(", ");
  if (!allowedMethods) throw new CitrineError("NOT_FOUND", `There is no route ${path}. See /api/openapi.json.`);
  c.header("Allow", allowedMethods);
  throw new CitrineError(
    "WRONG_METHOD",
    `The method for ${path} must be ${allowedMethods.replace(", ", " or ")}; received ${method}.`,
  );
}
