// CommonJS, because a literal `require` is the only load that is lazy, synchronous and visible to bundlers.

/** @returns {unknown} The CommonJS build, which loads five times faster than the ES modules. */
exports.loadXmlParser = () => require("fast-xml-parser");

/** @returns {unknown} */
exports.loadLockfile = () => require("proper-lockfile");

/** @returns {{ unload(): void } | undefined} The copy that proper-lockfile uses, or undefined in a bundle. */
exports.findSignalExit = () =>
  module.filename ? require("node:module").createRequire(require.resolve("proper-lockfile"))("signal-exit") : undefined;
