#!/usr/bin/env node
import { enableCompileCache } from "node:module";

// Not Node's default directory: under /tmp, another user could plant code for a scheduler that runs as root.
const cacheDirectory = process.env.XDG_CACHE_HOME || (process.env.HOME && `${process.env.HOME}/.cache`);
if (cacheDirectory?.startsWith("/")) enableCompileCache(`${cacheDirectory}/citrine`);

// The cache applies only to modules that are loaded after the call.
await import("./main.ts");
