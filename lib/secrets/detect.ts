// Recognizes secrets by their context: the name of a variable, header or parameter, or the userinfo of a URL.

const SECRET_NAME_PATTERN =
  /(PASSWORD|PASSWD|PASSPHRASE|SECRET|TOKEN|CREDENTIALS?|AUTHORIZATION|APIKEY|[_-](KEY|KEY_BASE|PASS|PWD))$/i;
/** Also matches a password with an unescaped `@` or `/`, but not a port that is followed by a path. */
const URL_PASSWORD_PATTERN = /(?<=\w:\/\/[^\s:/[]{0,200}:)(?:[^\s"/?]{1,500}|(?!\d+[/?#])[^\s"@]{1,500})(?=@)/g;
/** `NAME=value` in a shell command, an option or a query string. */
const ASSIGNMENT_PATTERN = /(?<![\w-])([\w-]+)=(?:'([^']*)'|"([^"]*)"|(?=([^\s"'&;|<>()]{1,4096})))/dg;

export interface EmbeddedSecret {
  readonly name: string;
  readonly value: string;
  readonly start: number;
  readonly end: number;
}

export const isSecretName = (name: string): boolean => SECRET_NAME_PATTERN.test(name);

/** The value of a flag such as `USE_TOKEN=true` is no secret. */
export const isBooleanString = (value: string): boolean => /^(true|false)$/i.test(value);

/** Returns the URL passwords and secret assignments in `text`, in order and without overlaps. */
export function findEmbeddedSecrets(text: string): EmbeddedSecret[] {
  const found: EmbeddedSecret[] = [];
  const addSecret = (name: string, value: string, start: number): void => {
    if (value !== "") found.push({ name, value, start, end: start + value.length });
  };
  if (text.includes("://"))
    for (const match of text.matchAll(URL_PASSWORD_PATTERN)) addSecret("URL_PASSWORD", match[0], match.index);
  if (text.includes("=")) {
    for (const match of text.matchAll(ASSIGNMENT_PATTERN)) {
      const [, name = ""] = match;
      const group = match.findLastIndex((value) => value !== undefined);
      if (isSecretName(name))
        addSecret(name.replace(/^-+/, ""), match[group] as string, match.indices?.[group]?.[0] as number);
    }
  }
  let previousEnd = 0;
  return found
    .sort((a, b) => a.start - b.start)
    .filter(({ start, end }) => {
      if (start < previousEnd) return false;
      previousEnd = end;
      return true;
    });
}

/** Returns `text` with each of `secrets`, which must be in order, replaced by the result of `getReplacement`. */
export function replaceSecrets<S extends Pick<EmbeddedSecret, "start" | "end">>(
  text: string,
  secrets: readonly S[],
  getReplacement: (secret: S) => string,
): string {
  const parts = secrets.map(
    (secret, index) => text.slice(secrets[index - 1]?.end ?? 0, secret.start) + getReplacement(secret),
  );
  return parts.join("") + text.slice(secrets.at(-1)?.end ?? 0);
}

/** Replaces the password of each URL in `text`, and each secret parameter, with `***`. */
export function maskEmbeddedSecrets(text: string): string {
  return replaceSecrets(text, findEmbeddedSecrets(text), ({ value }) => (value.startsWith("${") ? value : "***"));
}
