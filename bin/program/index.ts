// Declares the command line. A command's module is imported only when it runs, which keeps start-up fast.

import { addControlCommands } from "./control.ts";
import { addHelpCommands } from "./help.ts";
import { addInspectCommands } from "./inspect.ts";
import { addPreviewCommands } from "./preview.ts";
import { addQueueCommands } from "./queue.ts";
import { addServiceCommands } from "./service.ts";
import { addStoreCommands } from "./store.ts";

export { program } from "./builders.ts";

// --help lists the groups in this order.
addServiceCommands();
addInspectCommands();
addControlCommands();
addQueueCommands();
addPreviewCommands();
addStoreCommands();
addHelpCommands();
