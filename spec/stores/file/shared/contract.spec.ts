import { describeStoreContract } from "../../../support/stores.ts";
import { createClientStoreFactory } from "./client-store.ts";

describeStoreContract("shared file", createClientStoreFactory);
