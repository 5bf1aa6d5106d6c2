// The place for a bundler. This build only records the commit.
const fs = require("node:fs");

fs.writeFileSync("build.json", JSON.stringify({ commit: process.env.SOURCE_COMMIT ?? "a working tree" }));
