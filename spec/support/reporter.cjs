const { reporters } = require("mocha");

/** The dot reporter, plus a summary line that CI systems can parse. */
module.exports = class extends reporters.Dot {
  epilogue() {
    super.epilogue();
    const { passes, failures, pending } = this.stats;
    console.log(`${passes} passed, ${failures} failed, ${pending} skipped`);
  }
};
