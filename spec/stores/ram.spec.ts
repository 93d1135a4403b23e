import { describeStoreContract } from "../support/stores.ts";
import { createRamStoreFactory } from "../support/test-context.ts";

describeStoreContract("RAM", createRamStoreFactory);
describeStoreContract("shared RAM", () => createRamStoreFactory({ shared: true }));
