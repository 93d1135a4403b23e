/** The text of each file that scripts/embed.ts generates for an `#embedded/…` module, by name. */
declare const files: Readonly<Record<string, string>>;
export default files;
