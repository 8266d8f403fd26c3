// A reporter for Mocha, which also takes over the loading of files.
//
// Mocha finds files by the project's own patterns. Of those, the task's are loaded, and so are the ones that declare no
// tests, for their hooks and globals. One that cannot be loaded does not stop the others.
const { existsSync, readdirSync, readFileSync } = require("fs");
const { resolve } = require("path");
const events = require("./node_events.cjs");

const { canary, failureOf, group, idOf, sourceOf, write } = events;
const Mocha = Object.values(require.cache).find(({ id }) => /\/lib\/mocha\.c?js$/.test(id)).exports;
const { loadFiles, loadFilesAsync = loadFiles, run } = Mocha.prototype;
const DECLARES_TESTS = /^\s*(describe|context|it|suite|test|\w*[tT]ester)(\.\w+)?\s*\(/m;

const suitesOf = (suite) => [suite, ...suite.suites.flatMap(suitesOf)];
const titlesOf = (each) => (each ? [...titlesOf(each.parent), each.title] : []);
const sources = new Map(); // of the files that were loaded for their tests
const ids = new Map();

function idFor(test) {
  const file = sources.get(test.file ?? test.parent.file) ?? process.cwd();
  if (!ids.has(test)) ids.set(test, events.unique(idOf(file, titlesOf(test))));
  return ids.get(test);
}

// Given no pattern, Mocha would have loaded these.
function usualFiles({ spec = [], recursive }) {
  if (!spec.every((pattern) => events.testFiles.includes(pattern)) || !existsSync("test")) return [];
  const names = readdirSync("test", { recursive }).filter((name) => /\.[cm]?js$/.test(name));
  return names.sort().map((name) => resolve("test", name));
}

// As the file declares its own tests, in case source code has replaced the function for that.
function declareCanary(file) {
  if (globalThis.describe && globalThis.it)
    describe("", () => void it(events.canaryTitle, () => events.runCanary(file)));
}

async function load(mocha) {
  const first = mocha.files.slice(0, mocha.options.file?.length ?? 0);
  const found = [...first, ...usualFiles(mocha.options), ...mocha.files];
  for (const source of events.testFiles.filter((file) => process.argv.includes(file))) {
    sources.set(found.find((file) => file !== source && sourceOf(file) === source) ?? source, source);
    write({ began: idOf(source, []) });
    Object.defineProperty(globalThis, events.markerOf(source), { value: () => declareCanary(source) });
  }
  const isWanted = (file) => sources.has(file) || !DECLARES_TESTS.test(readFileSync(file, "utf8"));
  for (const file of [...new Set([...found, ...sources.keys()])].filter(isWanted)) {
    const before = { suites: [...mocha.suite.suites], tests: [...mocha.suite.tests] };
    try {
      mocha.files = [file];
      if (sources.has(file)) delete require.cache[file]; // an index of the tests may have loaded it
      await loadFilesAsync.call(mocha);
      if (sources.has(file)) continue;
    } catch (error) {
      const message = failureOf(error);
      console.error(message);
      write(
        sources.has(file) ? { unloaded: idOf(sources.get(file), []), message } : { stray: idOf(file, []), message },
      );
      mocha.ui(mocha.options.ui); // which forgets the suite that was left open
    }
    Object.assign(mocha.suite, before);
  }
  mocha.files = [];
}

Mocha.prototype.loadFilesAsync = async () => {};
Mocha.prototype.parallelMode = function () {
  return this;
};
Mocha.Test.prototype.retries = function (count) {
  return count === undefined ? -1 : this;
};

// Canaries always fail, so the status would say nothing. Nor may a server that a failed test left open hang the run.
Mocha.prototype.run = function () {
  load(this).then(() =>
    run.call(this, (failures) => {
      if (failures > counted) write({ stray: `${group}, after the tests`, message: "A global fixture failed." });
      write({ ended: true });
      process.stdout.write("", () => process.exit(0));
    }),
  );
};

// This one comes last, whatever the interface, and neither `.only` nor a filter keeps it from running.
function addCanary(runner) {
  const [file] = sources.keys();
  const suite = Mocha.Suite.create(runner.suite, "");
  suite.addTest(Object.assign(new Mocha.Test(events.canaryTitle, () => events.runCanary(file)), { file }));
  const { _grep: filter, _invert: isInverted } = runner;
  runner._grep = { test: (title) => (title.includes(canary) ? !isInverted : filter.test(title)) };
}

let counted = 0;

module.exports = function (runner, options) {
  const pending = new Set();
  const failures = [];
  const report = (test, outcome, message) => {
    pending.delete(test);
    write({ test: idFor(test), outcome, message, seconds: test.duration / 1000 });
  };
  // By now `.only` has left the other tests out.
  runner.on("start", () => {
    if (suitesOf(runner.suite).some((suite) => suite.tests.length)) addCanary(runner);
    for (const suite of suitesOf(runner.suite)) {
      suite._bail = false;
      suite.tests = suite.tests.filter((test) => !events.skipped.has(idFor(test)));
      for (const test of suite.tests) {
        if (runner._grep.test(test.fullTitle()) !== Boolean(runner._invert)) pending.add(test);
      }
    }
  });
  runner.on("pass", (test) => report(test, "passed"));
  runner.on("pending", (test) => test.type === "test" && report(test, "skipped"));
  runner.on("fail", (failed, error) => {
    const message = failureOf(error);
    failures.push(message);
    if (failed.type === "test") report(failed, "failed", message);
    // A failed `before` hook shows in the tests that it kept from running.
    else if (!/^"before/.test(failed.title) && !failed.title.includes(canary)) {
      const file = sources.get(failed.parent?.file);
      write({ stray: file ? idOf(file, titlesOf(failed.parent)) : `${group}, outside the tests`, message });
    }
    for (const test of failed.type === "hook" ? suitesOf(failed.parent).flatMap((suite) => suite.tests) : []) {
      test.hookFailure ??= message;
    }
  });
  runner.on("end", () => {
    counted = runner.failures;
    for (const test of pending) {
      const message = test.hookFailure ?? failures[failures.length - 1];
      report(test, message ? "error" : "skipped", message);
    }
  });
  new Mocha.reporters.Spec(runner, options); // last, since it rewrites the errors
};
