import { extname } from "node:path";

/** Returns the URL of a module of this directory that threads import. The build emits each beside the shared chunks. */
export const resolveThreadModule = (name: "config-thread" | "module-loader"): URL =>
  new URL(`./${name}${extname(import.meta.url)}`, import.meta.url);
