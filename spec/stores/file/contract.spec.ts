import { FileStore } from "../../../stores/index.ts";
import { describeStoreContract } from "../../support/stores.ts";
import { createTempDirectory } from "../../support/temp.ts";

describeStoreContract("file", (options) => {
  const directory = createTempDirectory();
  return () => new FileStore(directory, options);
});
