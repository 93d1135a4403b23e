// Classifies the errors of a connection attempt.

const TOO_MANY_CONNECTIONS = "53300";
const INVALID_AUTHORIZATION = "28000";
const TLS_UNSUPPORTED_PATTERN = /does not support SSL/;

/** Each pattern is matched against an error's code and message. The first that matches applies. */
const REMEDIES: readonly [pattern: RegExp, remedy: string][] = [
  [
    TLS_UNSUPPORTED_PATTERN,
    "Enable TLS on the server. To connect without it, set sslmode=disable in the URL, or add uselibpqcompat=true to sslmode=prefer.",
  ],
  [
    /SELF_SIGNED|UNABLE_TO_(VERIFY|GET_ISSUER)/,
    "Add sslrootcert=/path/to/ca.pem to the URL. To encrypt without verifying the server, as libpq does, add uselibpqcompat=true to sslmode=require.",
  ],
  [
    /ERR_TLS_CERT_ALTNAME_INVALID/,
    "Use a host name that the certificate lists. To verify only the CA, add uselibpqcompat=true to sslmode=verify-ca.",
  ],
  [
    /pg_hba\.conf.*(no encryption|SSL off)|SSL required/,
    "If the server requires TLS, add sslmode=verify-full to the URL.",
  ],
  [
    new RegExp(`${TOO_MANY_CONNECTIONS}|no more connections allowed`),
    "Other clients hold every connection. Raise the server's limit, or lower pool_size in the URL of each node.",
  ],
];

function formatCodeAndMessage(error: unknown): string {
  if (error instanceof AggregateError) return error.errors.map(formatCodeAndMessage).join();
  const { code, message } = (error ?? {}) as NodeJS.ErrnoException;
  return `${code} ${message}`;
}

export function getConnectRemedy(error: unknown): string {
  const description = formatCodeAndMessage(error);
  return (
    REMEDIES.find(([pattern]) => pattern.test(description))?.[1] ?? "Check the server, its address and the credentials."
  );
}

/** PgBouncer reports its limit as a protocol violation, so only the message identifies it. */
export function isConnectionLimitError(error: unknown): boolean {
  const { code, message } = error as NodeJS.ErrnoException;
  return code === TOO_MANY_CONNECTIONS || /^no more connections allowed/.test(message);
}

/** True if the server is up, but may accept the connection only with TLS, or only without. */
export function isTransportRejection(error: unknown): boolean {
  const { code, message } = error as NodeJS.ErrnoException;
  return code === INVALID_AUTHORIZATION || TLS_UNSUPPORTED_PATTERN.test(message);
}
