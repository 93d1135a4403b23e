import { CitrineError } from "../../common/errors.ts";
import { createApiClient, MASK_SECRETS_HEADER } from "../api-client.ts";
import type { ApiResult } from "../routes/index.ts";

export type Status = ApiResult<"GET /api/status">;
export type Trigger = ApiResult<"GET /api/triggers/explain">["trigger"];
export type HistoryEntry = ApiResult<"GET /api/history">["items"][number];
export type Job = ApiResult<"GET /api/jobs/get">;
export type Fire = ApiResult<"GET /api/fires">["items"][number];

// Unlike a cookie, localStorage is not sent to other ports of this host, nor with cross-site requests.
const TOKEN_STORAGE_KEY = `citrine-token ${location.pathname.replace(/\/?$/, "/")}`;
const REQUEST_TIMEOUT_MS = 10_000;

export const hasToken = (): boolean => localStorage.getItem(TOKEN_STORAGE_KEY) !== null;

export function setToken(token: string | undefined): void {
  if (token === undefined) localStorage.removeItem(TOKEN_STORAGE_KEY);
  // A valid token is printable ASCII, and `fetch` throws on some other characters in a header.
  else localStorage.setItem(TOKEN_STORAGE_KEY, token.trim().replace(/[^!-~]/g, "?"));
}

/** Stores the token of a sign-in link and removes it from the URL. Returns whether there was one. */
export function consumeSignInLink(): boolean {
  const token = location.hash.startsWith("#token=") && new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return false;
  setToken(token);
  history.replaceState(null, "", "#/");
  return true;
}

export const callApi = createApiClient(async ({ method, path, headers, body }) => {
  headers[MASK_SECRETS_HEADER] = "true";
  if (hasToken()) headers.authorization = `Bearer ${localStorage.getItem(TOKEN_STORAGE_KEY)}`;
  try {
    const response = await fetch(`.${path}`, {
      method,
      headers,
      body,
      signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    });
    const responseBody = await response.json();
    if (!response.ok && !responseBody.error?.code) throw new Error(`HTTP status ${response.status}`);
    return { status: response.status, body: responseBody };
  } catch (cause) {
    throw new CitrineError("UNREACHABLE", "The scheduler is not responding.", { cause });
  }
});
