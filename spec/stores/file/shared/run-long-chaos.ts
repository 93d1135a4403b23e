// Usage: npm run test:chaos [-- FAULT_COUNT SEED]
import { runChaos } from "./chaos.ts";

const [faultCount = 300, seed = Date.now()] = process.argv.slice(2).map(Number);
const result = await runChaos({ seed, faultCount });
console.log({ seed, ...result });
process.exitCode = Object.values(result.violations).some((count) => count > 0) ? 1 : 0;
