// The web server. It only enqueues and reads, so its scheduler needs no handlers and need not be started.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const MAX_BODY_BYTES = 64 * 1024;
const HTTP_STATUS_BY_CODE = { INVALID_DATA: 400, NOT_FOUND: 404, FIRE_FAILED: 502, TIMEOUT: 504 };

const createError = (code, message) => Object.assign(new Error(message), { code });

export function createWebServer(scheduler) {
  /** Hides the fires of other tenants. */
  async function getTenantFire(tenant, id) {
    const fire = await scheduler.getFire(id);
    if (fire?.data?.tenant !== tenant) throw createError("NOT_FOUND", `Tenant ${tenant} has no fire ${id}.`);
    return fire;
  }

  const routes = {
    async "POST /mails"({ tenant }, request) {
      const { to, text } = await readStringFields(request, ["to", "text"]);
      const key = request.headers["idempotency-key"];
      // An idempotency key is scoped to a job, so it must include the tenant.
      return { id: await scheduler.enqueue("mail", { tenant, to, text }, { key: key && `${tenant}/${key}` }) };
    },
    async "PUT /documents/:document"({ tenant, document }, request) {
      const { text } = await readStringFields(request, ["text"]);
      const debounce = { key: `${tenant}/${document}`, wait: "5s", maxWait: "1m" };
      return { id: await scheduler.enqueue("index", { tenant, document, text }, { debounce }) };
    },
    async "POST /reports"({ tenant }) {
      // A user is waiting, so the report starts before the tenant's backlog of mails.
      const id = await scheduler.enqueue("report", { tenant }, { priority: 9 });
      return scheduler.waitForResult(id, { timeout: "30s" });
    },
    async "GET /fires/:id"({ tenant, id }) {
      const { state, attempt, error } = await getTenantFire(tenant, id);
      return { state, attempt, error: error?.message };
    },
    async "POST /fires/:id/retry"({ tenant, id }) {
      await getTenantFire(tenant, id);
      return { count: await scheduler.retryFires([id]) };
    },
  };
  const matchers = Object.entries(routes).map(([route, handle]) => {
    const [method, path] = route.split(" ");
    return { method, pattern: new URLPattern({ pathname: `/tenants/:tenant${path}` }), handle };
  });

  async function handleRequest(request) {
    for (const { method, pattern, handle } of matchers) {
      const match = method === request.method && pattern.exec(request.url, "http://localhost");
      if (match) return handle(match.pathname.groups, request);
    }
    throw createError("NOT_FOUND", `There is no route ${request.method} ${request.url}.`);
  }

  return createServer(async (request, response) => {
    const [status, body] = await handleRequest(request).then(
      (result) => [200, result],
      (error) => [HTTP_STATUS_BY_CODE[error.code] ?? 500, { error: error.message }],
    );
    response.writeHead(status, { "content-type": "application/json" }).end(`${JSON.stringify(body)}\n`);
  });
}

async function readStringFields(request, fields) {
  const isSmall = Number(request.headers["content-length"]) <= MAX_BODY_BYTES;
  const body = isSmall ? await json(request).catch(() => undefined) : undefined;
  if (fields.every((field) => typeof body?.[field] === "string")) return body;
  throw createError("INVALID_DATA", `The body must be JSON of up to 64 KiB, with a string for: ${fields.join(", ")}.`);
}
