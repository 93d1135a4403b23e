import type { z } from "zod";
import type { HistoryFilter } from "../../client/operations/history.ts";
import { ATTEMPT_OUTCOMES } from "../../model/records.ts";
import type { AdminDependencies } from "../dependencies.ts";

/** One route of the API. Request validation and the OpenAPI document are both derived from it. */
export interface Route<Input extends z.ZodType = z.ZodType, Result = unknown> {
  readonly operationId: string;
  readonly summary: string;
  /** The query string of a GET, or the JSON body of a POST. */
  readonly input: Input;
  readonly result: z.ZodType;
  /** Returns the ids of the fires whose errors or output the result may quote without having their `fireId`. */
  listQuotedFires?(dependencies: AdminDependencies, input: z.output<Input>): Promise<string[]>;
  /** `getSignal` returns a signal that aborts when the client disconnects. */
  handle(dependencies: AdminDependencies, input: z.output<Input>, getSignal: () => AbortSignal): Promise<Result>;
}

/** `T` in JSON. An optional property becomes a required one that may be undefined, so that assignability compares keys. */
type Comparable<T> = unknown extends T
  ? unknown
  : T extends Date
    ? string
    : T extends readonly (infer Item)[]
      ? Comparable<Item>[]
      : T extends string
        ? string extends T
          ? string
          : T
        : T extends object
          ? { [K in keyof Required<T>]: Comparable<T[K]> }
          : T;

type IsEquivalent<A, B> = [A, B] extends [B, A] ? true : false;

/** A type that no schema has, unless `Schema` describes `Result`. `Result` is `unknown` until it has been inferred. */
type Describing<Schema extends z.ZodType, Result> = unknown extends Result
  ? unknown
  : IsEquivalent<Comparable<z.output<Schema>>, Comparable<Result>> extends true
    ? unknown
    : { schemaMustDescribe: Result };

/** Fails to compile if `result` lacks a field that `handle` returns, has an extra one, or declares one with another type. */
export function defineRoute<Input extends z.ZodType, Schema extends z.ZodType, Result>(
  route: Omit<Route<Input, Result>, "result"> & { result: Schema & NoInfer<Describing<Schema, Result>> },
): Route<Input, Result> {
  return route;
}

/** For a route that returns `{}`. */
export async function discardResult(operation: Promise<unknown>): Promise<Record<string, never>> {
  await operation;
  return {};
}

/** `listQuotedFires` of a route whose input has the id of a fire. */
export const listRequestedFire = async (_: AdminDependencies, { id }: { id: string }): Promise<string[]> => [id];

/** `listQuotedFires` of an explanation, which quotes the error of the last attempt. */
export async function listLastFire({ scheduler }: AdminDependencies, filter: HistoryFilter): Promise<string[]> {
  const entries = await scheduler.history({ ...filter, outcomes: ATTEMPT_OUTCOMES, limit: 1 });
  return entries.flatMap(({ fireId }) => fireId ?? []);
}
