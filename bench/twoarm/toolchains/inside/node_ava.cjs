#!/usr/bin/env node
// Starts AVA, which takes no reporter, and listens to the events from which it makes its own report.
const { existsSync, readFileSync } = require("fs");
const { dirname, join } = require("path");
const { pathToFileURL } = require("url");
const events = require("./node_events.cjs");

const { group, idOf, write } = events;
const files = new Map();

function packageOf(path) {
  return existsSync(join(path, "package.json")) ? path : packageOf(dirname(path));
}

function failureOf({ type, title, err = {}, stack }) {
  const values = (err.formattedDetails ?? err.values ?? []).map(({ label, formatted }) => `${label}\n${formatted}`);
  return [title, err.message, err.formattedError, ...values, err.stack ?? stack].filter(Boolean).join("\n") || type;
}

const OUTCOMES = { "test-passed": "passed", "test-failed": "failed" };
const FAILURES = /^(hook-failed|worker-failed|uncaught-exception|unhandled-rejection|process-exit|.*-error)$/;

function note(event) {
  const { type, testFile, title } = event;
  if (type === "timeout") {
    for (const file of files.values()) if (!file.isFinished) file.failures.push("AVA's time limit was reached.");
  }
  if (!testFile) return FAILURES.test(type) && write({ stray: `${group}, ${type}`, message: failureOf(event) });
  if (!files.has(testFile)) files.set(testFile, { tests: new Map(), failures: [] });
  const file = files.get(testFile);
  if (type === "selected-test") {
    file.tests.set(title, { outcome: event.skip || event.todo ? "skipped" : undefined, known: event.knownFailing });
  } else if (type in OUTCOMES) {
    const [message, seconds] = [failureOf({ ...event, title: "" }), event.duration / 1000];
    Object.assign(file.tests.get(title), { outcome: OUTCOMES[type], message, seconds });
  } else if (FAILURES.test(type) && !title?.includes(events.canary)) file.failures.push(failureOf(event));
  else if (type === "worker-finished") file.isFinished = true;
}

function report() {
  const sourceOf = (path) => events.sourceOf(path) ?? path;
  const loaded = [...files.keys()].filter((path) => files.get(path).tests.size).map(sourceOf);
  for (const [path, { tests, failures }] of files) {
    const file = sourceOf(path);
    if (!tests.size && loaded.includes(file)) continue;
    const message = failures.join("\n");
    for (const [title, test] of tests) {
      write({ test: idOf(file, [title]), message, ...test, outcome: test.outcome ?? "error" });
    }
    if (!tests.size) write({ unloaded: idOf(file, []), message });
    else if (message) write({ stray: idOf(file, []), message });
  }
  write({ ended: true });
}

// AVA matches titles in every file alike, so one that another file may have too is run.
function exclusions() {
  const texts = events.testFiles.map((file) => [file, readFileSync(file, "utf8")]);
  const isSkipped = (title) =>
    texts.every(([file, text]) => events.skipped.has(idOf(file, [title])) || !text.includes(title));
  const titles = [...events.skipped].map((id) => id.slice(id.indexOf("::") + 2));
  return titles.filter((title) => !title.includes("*") && isSkipped(title)).map((title) => `--match=!${title}`);
}

async function main() {
  const ava = packageOf(require.resolve("ava", { paths: [process.cwd()] }));
  const { default: RunStatus } = await import(pathToFileURL(join(ava, "lib/run-status.js")));
  const { emitStateChange } = RunStatus.prototype;
  RunStatus.prototype.emitStateChange = function (event) {
    note(event);
    return emitStateChange.call(this, event);
  };
  process.on("exit", () => files.size && report());

  // AVA's configuration says whether it can load a test file, or only what was compiled from it.
  const withCompiled = (word) => [word, ...(events.testFiles.includes(word) ? events.compiledFrom(word) : [])];
  const { bin } = JSON.parse(readFileSync(join(ava, "package.json"), "utf8"));
  const matches = exclusions();
  const words = process.argv.slice(2).flatMap((word) => (word === "--match=" && matches.length ? matches : word));
  process.argv = [process.argv[0], join(ava, bin.ava ?? bin), ...words.flatMap(withCompiled)];
  await import(pathToFileURL(process.argv[1]));
}

main();
