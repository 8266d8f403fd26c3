// A reporter for node:test, on one file. The file's own process loads it too, and so gets the canary.
const { resolve } = require("path");
const events = require("./node_events.cjs");

const { canaryTitle, group: file, idOf, write } = events;

if (!process.env.NODE_TEST_CONTEXT) Object.assign(process.env, file ? events.variables : {});
else if (file) {
  const check = (context) => events.runCanary(file, context.assert ?? require("assert"));
  const value = () => ["test", "it"].forEach((name) => require("node:test")[name](canaryTitle, check));
  Object.defineProperty(globalThis, events.markerOf(file), { value });
}

// The canary's failure hides the process's status, so this note is all that tells of an error outside any test.
const LATE_FAILURE = /generated asynchronous activity after the test ended/;
const failureOf = ({ error }) => error && events.failureOf(error.cause ?? error);

module.exports = async function* (source) {
  const titles = [];
  let [errors, hasCanary] = ["", false];
  for await (const { type, data } of source) {
    if (type === "test:stderr" || type === "test:stdout") errors = (errors + data.message).slice(-3000);
    if (type === "test:diagnostic" && LATE_FAILURE.test(data.message))
      write({ stray: idOf(file, []), message: data.message });
    if (type === "test:start") titles.splice(data.nesting, Infinity, data.name);
    if (type !== "test:pass" && type !== "test:fail") continue;

    const { name, nesting, details, skip, todo, expectFailure } = data;
    const [id, message] = [idOf(file, [...titles.slice(0, nesting), name]), failureOf(details)];
    const outcome = type === "test:pass" ? "passed" : "failed";
    if (name === canaryTitle) {
      hasCanary = true;
      write({ test: events.unique(id), outcome });
    } else if (!nesting && (name === "<root>" || resolve(name) === data.file)) {
      // The process, or a hook outside any suite.
      if (message) write({ stray: idOf(file, []), message: `${message}\n${errors}` });
    } else if (details.type !== "suite") {
      write({
        test: events.unique(id),
        outcome: skip || todo ? "skipped" : outcome,
        message,
        known: Boolean(expectFailure),
      });
    } else if (message && !todo && details.error.failureType !== "subtestsFailed") {
      write({ stray: id, message });
      if (details.error.failureType === "testCodeFailure") write({ unloaded: `${id} > `, message });
    }
  }
  if (!hasCanary) {
    write({ unloaded: idOf(file, []), message: errors });
    write({ stray: idOf(file, []), message: `The process ended before its tests did.\n${errors}` });
  }
};
