// Converts a route and its input to an HTTP request. It has no Node.js imports, because the dashboard bundles it.
import { CitrineError, type InputPath } from "../common/errors.ts";
import type { ApiInput, ApiResult, RouteName } from "./routes/index.ts";

/** Rejects with the `CitrineError` that the scheduler threw. */
export type ApiClient = <R extends RouteName>(route: R, input?: ApiInput<R>) => Promise<ApiResult<R>>;

/** With the value `true`, this request header makes the API mask the secrets in its response. */
export const MASK_SECRETS_HEADER = "citrine-mask-secrets";

export interface ApiErrorBody {
  error: { code: string; message: string; path?: InputPath | undefined };
}

interface HttpRequest {
  method: string;
  path: string;
  headers: Record<string, string>;
  body: string | undefined;
}

export function createApiClient(send: (request: HttpRequest) => Promise<{ status: number; body: unknown }>): ApiClient {
  return async (route, input) => {
    const [method, path] = route.split(" ") as [string, string];
    const { status, body } = await send(
      method === "GET"
        ? { method, path: `${path}?${toSearchParams(input ?? {})}`, headers: {}, body: undefined }
        : { method, path, headers: { "content-type": "application/json" }, body: JSON.stringify(input ?? {}) },
    );
    if (status < 400) return body as never;
    const { error } = body as ApiErrorBody;
    throw new CitrineError(error.code, error.message, { path: error.path });
  };
}

export function toSearchParams(fields: object): URLSearchParams {
  const params = new URLSearchParams();
  for (const [field, value] of Object.entries(fields)) {
    if (value !== undefined) params.set(field, value instanceof Date ? value.toISOString() : String(value));
  }
  return params;
}
