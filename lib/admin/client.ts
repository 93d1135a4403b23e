// The clients of the control socket. They import no web framework, which keeps the command's start-up fast.
import type { IncomingMessage, RequestOptions } from "node:http";
import { buffer } from "node:stream/consumers";
import { deserialize, serialize } from "node:v8";
import type { Request } from "../client/api.ts";
import { CitrineError } from "../common/errors.ts";
import { VERSION } from "../common/version.ts";
import { withShortPath } from "../ipc/unix-socket.ts";
import { type ApiClient, type ApiErrorBody, createApiClient } from "./api-client.ts";
import type { ReloadResult } from "./dependencies.ts";

// An `import` evaluates the module's lazy WebSocket exports, which takes ten times as long as loading the rest.
const http = process.getBuiltinModule("node:http");

/** Contains the version because a request's arguments are internal, and may differ between releases. */
export const EXECUTE_PATH = `/execute/${VERSION}`;
export const RELOAD_PATH = "/reload";

/** Returns a client of the HTTP API on the socket at `path`. Calls reject with NOT_RUNNING if nothing listens there. */
export function createSocketClient(path: string): ApiClient {
  return createApiClient(async ({ body, ...options }) => {
    const response = await sendHttpRequest(path, options, body);
    return { status: response.status, body: JSON.parse(response.body.toString()) };
  });
}

/** Executes `request` on the scheduler that serves the socket at `path`. This is a transport for `createRemoteApi`. */
export function executeOverSocket(path: string, request: Request): Promise<unknown> {
  return callInternalRoute(path, EXECUTE_PATH, serialize(request));
}

/** Resolves when the scheduler that serves the socket at `path` has applied its config. */
export function reloadOverSocket(path: string): Promise<ReloadResult> {
  return callInternalRoute(path, RELOAD_PATH) as Promise<ReloadResult>;
}

async function callInternalRoute(path: string, route: string, requestBody?: Buffer): Promise<unknown> {
  const { status, body } = await sendHttpRequest(path, { method: "POST", path: route }, requestBody);
  if (status < 400) return deserialize(body);
  const { error }: ApiErrorBody = JSON.parse(body.toString());
  throw new CitrineError(error.code, error.message, { path: error.path });
}

async function sendHttpRequest(
  path: string,
  options: RequestOptions,
  body: string | Buffer | undefined,
): Promise<{ status: number; body: Buffer }> {
  try {
    return await withShortPath(path, async (socketPath) => {
      const response = await new Promise<IncomingMessage>((resolve, reject) => {
        http
          .request({ ...options, socketPath, agent: false }, resolve)
          .on("error", reject)
          .end(body);
      });
      return { status: response.statusCode ?? 500, body: await buffer(response) };
    });
  } catch (cause) {
    const { code, message } = cause as NodeJS.ErrnoException;
    throw code === "ENOENT" || code === "ECONNREFUSED"
      ? new CitrineError("NOT_RUNNING", `No scheduler listens at ${path}.`, { cause })
      : new CitrineError("SOCKET_FAILED", `The scheduler at ${path} did not respond: ${message}.`, { cause });
  }
}
