// The routes of the control socket: the HTTP API, plus the internal routes of the command.
import { deserialize, serialize } from "node:v8";
import { Hono } from "hono";
import { getOperation, type OperationName, type Request } from "../../client/api.ts";
import { CitrineError, getErrorMessage } from "../../common/errors.ts";
import type { ParsedFire } from "../../model/input/enqueue-input.ts";
import { toKey } from "../../model/keys.ts";
import { EXECUTE_PATH, RELOAD_PATH } from "../client.ts";
import type { AdminDependencies } from "../dependencies.ts";
import { assertAcceptsData, assertFiresAcceptData } from "../routes/authorization.ts";
import { createApi, createErrorHandler, limitBodySize } from "./api.ts";

/** The commands that cannot define what runs. Every other command is rejected, and every read is accepted. */
const ALLOWED_COMMANDS: ReadonlySet<OperationName> = new Set([
  "pause",
  "resume",
  "pauseJob",
  "resumeJob",
  "pauseGroup",
  "resumeGroup",
  "pauseJobGroup",
  "resumeJobGroup",
  "pauseAll",
  "resumeAll",
  "fireNow",
  "fireJob",
  "enqueue",
  "enqueueMany",
  "retryFires",
  "cancelFires",
  "deleteFires",
  "backfill",
  "interrupt",
  "unschedule",
  "restore",
  "forget",
] as const);

/** Never serve this on a port: `execute` trusts its arguments, so only the owner of the store may reach it. */
export function createSocketApi(dependencies: AdminDependencies): Hono {
  return new Hono()
    .post(EXECUTE_PATH, limitBodySize, async (c) => {
      const request = parseRequest(await c.req.arrayBuffer());
      await authorizeRequest(request, dependencies);
      return new Response(serialize(await dependencies.scheduler.execute(request)));
    })
    .post(RELOAD_PATH, async () => {
      if (dependencies.reloadConfig) return new Response(serialize(await dependencies.reloadConfig()));
      throw new CitrineError(
        "FORBIDDEN",
        "This scheduler is embedded in an application, so it has no config to reload.",
      );
    })
    .route("/", createApi(dependencies))
    .onError(createErrorHandler(dependencies));
}

function parseRequest(body: ArrayBuffer): Request {
  try {
    const { name, args } = deserialize(new Uint8Array(body));
    return { name: String(name) as OperationName, args };
  } catch (cause) {
    const message = `The request body is not a request serialized by node:v8: ${getErrorMessage(cause)}`;
    throw new CitrineError("INVALID_INPUT", message, { cause });
  }
}

async function authorizeRequest({ name, args }: Request, { scheduler, readOnly }: AdminDependencies): Promise<void> {
  if (getOperation(name).kind !== "command") return;
  if (readOnly) throw new CitrineError("READ_ONLY", `The control socket is read-only, so it rejects "${name}".`);
  if (!ALLOWED_COMMANDS.has(name)) {
    const message = `The control socket does not accept "${name}". Make this change in the config or the application.`;
    throw new CitrineError("FORBIDDEN", message, { path: ["name"] });
  }
  if (name === "fireNow" || name === "fireJob") {
    const { id, data } = args as { id: string; data: unknown };
    if (data === undefined) return;
    assertAcceptsData(await (name === "fireJob" ? scheduler.getJob(toKey(id)) : scheduler.getTrigger(toKey(id))));
  } else if (name === "enqueue" || name === "enqueueMany") {
    const fires = ([args].flat() as ParsedFire[]).map(({ job, data }) => ({ job: toKey(job), data }));
    await assertFiresAcceptData(scheduler, fires);
  }
}
