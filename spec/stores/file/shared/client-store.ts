import { silentLogger } from "../../../../lib/common/logger.ts";
import { FileStore } from "../../../../stores/index.ts";
import { createTempDirectory } from "../../../support/temp.ts";

/** Creates stores on one directory that are never its owner, so that each of their calls crosses the socket. */
export function createClientStoreFactory(options?) {
  const directory = createTempDirectory();
  const owner = new FileStore(directory, { ...options, shared: true });
  const openStores = new Set();
  class ClientStore extends FileStore {
    async open(context) {
      const { clock } = context;
      if (openStores.size === 0)
        await owner.open({ clock, logger: silentLogger, onChange() {}, onSync() {}, onLockLost() {} });
      openStores.add(this);
      await super.open(context);
    }

    async close() {
      await super.close();
      if (openStores.delete(this) && openStores.size === 0) await owner.close();
    }
  }
  return () => new ClientStore(directory, { shared: true });
}
