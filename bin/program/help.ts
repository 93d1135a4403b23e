import { Argument } from "commander";
import { addCommand, program } from "./builders.ts";

export function addHelpCommands(): void {
  program.commandsGroup("Help:").helpCommand(true);

  addCommand({
    usage: "completion",
    summary: "print the script that completes commands, options and names in a shell",
    examples: ["source <(citrine completion bash)", "citrine completion fish | source"],
    load: () => import("../commands/completion/script.ts"),
  }).addArgument(new Argument("<shell>").choices(["bash", "zsh", "fish"]));

  program
    .command("complete [words...]", { hidden: true })
    .action(async (words) => (await import("../commands/completion/complete.ts")).printCandidates(program, words));
}
