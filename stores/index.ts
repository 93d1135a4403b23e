export { FileStore, type FileStoreOptions } from "./file/file-store.ts";
export type { Disk, DiskFile } from "./file/io/disk.ts";
export { type RepairOptions, type RepairResult, repairFolder } from "./file/recovery/repair.ts";
export { type FileVerification, type VerificationResult, verifyFolder } from "./file/recovery/verify.ts";
export type { State } from "./file/snapshot/state.ts";
export { RamStore, type RamStoreOptions } from "./memory/ram-store.ts";
export { exportState, importState, isStateFile, readState } from "./transfer/transfer.ts";
