// Converts Quartz's job store properties to a store setting. Messages never include a URL or a password.
import { unescape as decodeUrlComponent } from "node:querystring";
import { DEFAULT_STORE, MEMORY_STORE, type StoreSetting } from "../config.ts";
import type { Properties, Property } from "./properties.ts";

interface DatabaseSettings {
  address: string;
  name: string;
  user?: string | undefined;
  password?: string | undefined;
  schema?: string | undefined;
  readonly options: [name: string, value: string][];
}

const JDBC_URL_PATTERN = /^jdbc:postgresql:(?:\/\/([^/?@]*)\/)?([^/?]*)(?:\?(.*))?$/;
const CLUSTERED_KEYS = ["jobStore.isClustered", "jobStore.clustered"];
const SECRET_REFERENCE_PATTERN = /(\$\{[A-Za-z_]\w*\})/;
/** A placeholder of Spring or a build tool, such as `${db.pass}`, that is not an environment variable name. */
const UNSUPPORTED_PLACEHOLDER_PATTERN = /\$\{(?![A-Za-z_]\w*\})/;
const URL_PARAMETER_BY_OPTION = new Map([
  ...["ssl", "sslmode", "sslcert", "sslkey", "sslrootcert", "uselibpqcompat", "options"].map(
    (name) => [name, name] as const,
  ),
  ["applicationname", "application_name"],
  ["rootcertificate", "sslrootcert"],
]);

/** Returns undefined if the default store applies. */
export function readJobStore(properties: Properties, baseDirectory: string): StoreSetting | undefined {
  const { warnings } = properties;
  const storeClass = properties.getProperty("jobStore.class", "jobStore.type");
  if (storeClass?.value.includes("RAMJobStore")) {
    warnings.add(
      storeClass.origin,
      "RAMJobStore loses its state on restart. For a persistent store, pass --state DIR.",
    );
    return { location: MEMORY_STORE, baseDirectory };
  }
  const dataSource = properties.getProperty("jobStore.dataSource");
  const springStoreType = properties.getProperty("spring.quartz.jobstoretype");
  const isClustered = properties.getBoolean(...CLUSTERED_KEYS);
  // Spring supplies the store class and the data source itself, so a clustered config may have neither.
  const clusteredFlag = isClustered ? properties.getProperty(...CLUSTERED_KEYS) : undefined;
  const { origin } = storeClass ?? dataSource ?? clusteredFlag ?? {};
  if (!origin) return undefined;
  const usesSpringDataSource = isClustered && springStoreType?.value.toLowerCase() === "jdbc";
  const database = dataSource
    ? readDatabaseSettings(properties, `dataSource.${dataSource.value}.`)
    : usesSpringDataSource
      ? readDatabaseSettings(properties, "spring.datasource.")
      : undefined;
  if (!database) {
    const message = "The job store is not supported: Citrine requires a PostgreSQL URL in a data source.";
    warnings.add(origin, isClustered ? message : `${message} A state directory is used instead.`);
    // With a separate state directory each, every node of the cluster would run every job.
    const errorMessage = `${origin()}: ${message} Quartz was clustered, so all nodes need one shared store: pass a postgres:// URL with --state.`;
    return isClustered ? { location: DEFAULT_STORE, baseDirectory, errorMessage } : undefined;
  }
  const prefix = properties.getProperty("jobStore.tablePrefix");
  const rawSchema = /^(.+)\./.exec(prefix?.value ?? "")?.[1] ?? database.schema;
  const schemaName = rawSchema?.startsWith('"') ? rawSchema.replaceAll('"', "") : rawSchema?.toLowerCase();
  // Citrine's table names have no prefix, so in `public` they could collide with the application's.
  const schema = schemaName === "public" ? undefined : schemaName;
  warnings.add(
    prefix?.origin ?? origin,
    `Quartz's ${prefix?.value ?? "QRTZ_"} tables are not read or changed. Citrine creates its own in the schema ${schema ?? "citrine"}. To copy their schedule, use citrine import --quartz-db.`,
  );
  if (!UNSUPPORTED_PLACEHOLDER_PATTERN.test(Object.values(database).join()))
    return { location: formatPostgresUrl(database), baseDirectory, schema };
  const message = `The data source has a placeholder that is not an environment variable name. Write it as \${NAME}.`;
  warnings.add(origin, message);
  return { location: DEFAULT_STORE, baseDirectory, errorMessage: `${origin()}: ${message}` };
}

function readDatabaseSettings(properties: Properties, prefix: string): DatabaseSettings | undefined {
  const url = properties.getProperty(`${prefix}URL`, `${prefix}url`);
  if (url) {
    const [, address, name, query = ""] = JDBC_URL_PATTERN.exec(url.value) ?? [];
    if (name === undefined) return undefined;
    const user = properties.getProperty(`${prefix}user`, `${prefix}username`)?.value;
    const password = properties.getProperty(`${prefix}password`)?.value;
    const database = { address: address || "localhost", name: decodeUrlComponent(name), user, password, options: [] };
    return applyConnectionOptions(database, new URLSearchParams(query), url, properties);
  }
  const connection = properties.getProperty(`${prefix}connectionString`);
  if (!connection || !/npgsql/i.test(properties.getProperty(`${prefix}provider`)?.value ?? "")) return undefined;
  const pairs = [...connection.value.matchAll(/(?:^|;)([^=;]+)=\s*(?:"([^"]*)"|'([^']*)'|([^;]*))/g)].map(
    ([, name = "", doubleQuoted, singleQuoted, unquoted = ""]): [string, string] => [
      name.trim(),
      doubleQuoted ?? singleQuoted ?? unquoted.trim(),
    ],
  );
  return applyConnectionOptions({ address: "localhost", name: "", options: [] }, pairs, connection, properties);
}

function applyConnectionOptions(
  database: DatabaseSettings,
  pairs: Iterable<[string, string]>,
  property: Property,
  { warnings }: Properties,
) {
  let port = "";
  for (const [rawName, value] of pairs) {
    const name = rawName.toLowerCase().replaceAll(" ", "");
    const urlParameter = URL_PARAMETER_BY_OPTION.get(name);
    if (urlParameter) database.options.push([urlParameter, normalizeOptionValue(urlParameter, value)]);
    else if (/^(host|server)$/.test(name)) database.address = value;
    else if (name === "port") port = `:${value}`;
    // Of several servers, Citrine always uses the primary.
    else if (/^target(servertype|sessionattributes)$/.test(name) && /^(primary|master|read-?write|any)$/i.test(value))
      continue;
    else if (name === "database") database.name = value;
    else if (/^(user|username|userid|uid)$/.test(name)) database.user = value;
    else if (/^(password|pwd)$/.test(name)) database.password = value;
    else if (/^(currentschema|searchpath)$/.test(name)) database.schema = value.split(",")[0];
    else warnings.add(property.origin, `The connection option ${rawName} is ignored.`);
  }
  database.address = database.address.replace(/[^,]+/g, (host) => host.trim() + (/:\d+\s*$/.test(host) ? "" : port));
  return database;
}

/** JDBC and Npgsql accept the TLS settings in any case. `${NAME}` references keep theirs. */
function normalizeOptionValue(parameter: string, value: string): string {
  if (!/^ssl(mode)?$/.test(parameter) || SECRET_REFERENCE_PATTERN.test(value)) return value;
  return value.toLowerCase().replace(/^verify-?/, "verify-");
}

/** Leaves `${NAME}` references unencoded, because `resolveStore` substitutes them later. */
const encodeUrlComponent = (text: string): string =>
  text
    .split(SECRET_REFERENCE_PATTERN)
    .map((part, index) => (index % 2 === 1 ? part : encodeURIComponent(part)))
    .join("");

function formatPostgresUrl({ address, name, user = "", password, options }: DatabaseSettings): string {
  const userinfo = password
    ? `${encodeUrlComponent(user)}:${encodeUrlComponent(password)}@`
    : user && `${encodeUrlComponent(user)}@`;
  const query = options.map(([option, value]) => `${option}=${encodeUrlComponent(value)}`).join("&");
  return `postgres://${userinfo}${address}/${encodeUrlComponent(name)}${query && `?${query}`}`;
}
