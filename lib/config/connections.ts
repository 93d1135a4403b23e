// Resolves the secret references in the store and broker settings, at the time of connecting.
import { resolve } from "node:path";
import type { TlsOptions } from "../brokers/endpoint.ts";
import { CitrineError } from "../common/errors.ts";
import { Secrets } from "../secrets/secrets.ts";
import { type BrokerSetting, MEMORY_STORE, type StoreSetting } from "./config.ts";
import { readBytes } from "./source.ts";

/** The kind and location of a store. */
export type ResolvedStore =
  | { readonly kind: "file"; readonly directory: string }
  | { readonly kind: "postgres"; readonly url: string; readonly schema?: string | undefined }
  | { readonly kind: "memory" };

/** Resolves a config's `store` setting, including its references to `environment`. */
export function resolveStore(store: StoreSetting, environment = process.env): ResolvedStore {
  if (store.errorMessage) throw new CitrineError("INVALID_CONFIG", store.errorMessage);
  const location = new Secrets(environment).resolveUrl(store.location, "store");
  const errorMessage = getStoreError(location, store.schema);
  if (errorMessage) throw new CitrineError("INVALID_CONFIG", errorMessage);
  if (location === MEMORY_STORE) return { kind: "memory" };
  if (isPostgresUrl(location)) return { kind: "postgres", url: location, schema: store.schema };
  return { kind: "file", directory: resolve(store.baseDirectory, location) };
}

const isPostgresUrl = (location: string): boolean => /^postgres(ql)?:\/\//i.test(location);

/** Returns an error message if the setting is invalid, so that a mistyped URL does not create an empty directory. */
export function getStoreError(location: string, schema: string | undefined): string | undefined {
  if (isPostgresUrl(location)) return undefined;
  if (location.trim() === "" || /^[\w+:]{2,}:\//.test(location)) {
    return `store must be a directory, a postgres:// URL or ${MEMORY_STORE}.`;
  }
  return schema === undefined ? undefined : "store.schema requires a postgres:// URL.";
}

/** Returns the arguments of `createBroker`. */
export async function resolveBroker(
  broker: BrokerSetting | undefined,
  environment = process.env,
): Promise<{ url?: string; tls?: TlsOptions }> {
  if (!broker) return {};
  const secrets = new Secrets(environment);
  // A failover URL contains one URL for each server.
  const url = broker.url
    .split(/(?<=^failover:|[(,]\s*)(?=[a-z+]+:\/\/)/i)
    .map((part) => secrets.resolveUrl(part, "broker"))
    .join("");
  if (!broker.tls) return { url };
  const tlsEntries = Object.entries(broker.tls).map(async ([option, file]) => [option, String(await readBytes(file))]);
  return { url, tls: Object.fromEntries(await Promise.all(tlsEntries)) };
}
