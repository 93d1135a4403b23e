// CommonJS, because a literal `require` is the only load that is lazy, synchronous and visible to bundlers.

/** @returns {unknown} */
exports.loadCronstrue = () => require("cronstrue");

/** @returns {unknown} Undefined if it is not installed. */
exports.loadOpenTelemetry = () => {
  try {
    return require("@opentelemetry/api");
  } catch {
    return undefined;
  }
};
