import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { PROJECT_ROOT } from "../support/consumer-project.ts";

const docsPages = readdirSync(join(PROJECT_ROOT, "docs")).filter((name) => name.endsWith(".md"));

export const PAGES = ["README.md", ...docsPages.map((name) => `docs/${name}`)];

export const readPage = (page: string) => readFileSync(join(PROJECT_ROOT, page), "utf8");

export function findCodeBlocks(page: string, language: string) {
  const text = readPage(page);
  return [...text.matchAll(new RegExp(`^\`\`\`${language}\\n(.*?)^\`\`\`$`, "gms"))].map((match) => ({
    code: match[1],
    line: text.slice(0, match.index).split("\n").length,
  }));
}

/** Returns a pattern that matches all of `text`, in which each `…` stands for any characters. */
export const toPattern = (text: string) => new RegExp(`^${text.split("…").map(RegExp.escape).join(".*")}$`, "s");
