#!/usr/bin/env node
// Runs `node --test` once for each file: node_test_start.cjs PROGRAM OPTION... -- PATTERN... FILE...
//
// One at a time, since its events name the file that declares a test, which may be a helper.
const { spawnSync } = require("child_process");
const events = require("./node_events.cjs");

const words = process.argv.slice(2);
const [program, ...options] = words.slice(0, words.indexOf("--"));
const files = events.testFiles.filter((file) => words.includes(file));
const own = [process.env.NODE_OPTIONS, ...words.filter((word) => !files.includes(word))].join(" ");
const readsTypeScript = /\b([cm]?ts|tsx|swc|esbuild|jiti|(strip|transform)-types)\b/.test(own);
const reporter = `${__dirname}/node_test_reporter.cjs`;

for (const file of files) events.write({ began: events.idOf(file, []) });
for (const file of files) {
  const [path = file] = readsTypeScript ? [] : events.compiledFrom(file);
  // Newer releases take a path for a pattern.
  const pattern = parseInt(process.versions.node) > 20 ? path.replace(/[[\]*?{}()]/g, "[$&]") : path;
  const reporters = [reporter, "spec"].flatMap((name) => [
    `--test-reporter=${name}`,
    "--test-reporter-destination=stdout",
  ]);
  const { error } = spawnSync(program, [...options, `--require=${reporter}`, ...reporters, pattern], {
    stdio: "inherit",
    env: { ...process.env, ...events.variables, TWOARM_PLACE: file },
  });
  if (error) throw error;
}
events.write({ ended: true });
