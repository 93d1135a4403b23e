import { writeFile } from "node:fs/promises";
import { CitrineError } from "../../../lib/common/errors.ts";
import { STARTER_CONFIG } from "../../../lib/config/yaml/starter.ts";
import { DEFAULT_CONFIG_FILE } from "../../options.ts";
import { printText } from "../../output/output.ts";

export default async function initConfig({ config }: { config: string }): Promise<void> {
  await writeFile(config, STARTER_CONFIG, { flag: "wx" }).catch((cause) => {
    if (cause.code !== "EEXIST") throw cause;
    throw new CitrineError(
      "ALREADY_EXISTS",
      `${config} already exists and was not overwritten. Pass another path with --config.`,
    );
  });
  await printText(
    `Wrote ${config}. Start it with: citrine run${config === DEFAULT_CONFIG_FILE ? "" : ` --config ${config}`}`,
  );
}
