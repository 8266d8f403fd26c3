// A reporter for Vitest and Jest.
//
// Canaries always fail, so the runner's status would say nothing. Failed tests are therefore kept out of it, and
// what is left is a failure after the tests, as of a global teardown.
const { canary, checksTypes, group, idOf, placeOf, textOf, write } = require("./node_events.cjs");

function watchStatus(beforeExit = () => {}) {
  process.prependListener("exit", (status) => {
    beforeExit();
    if (status) write({ stray: `${group}, after the tests`, message: `The runner ended with status ${status}.` });
    write({ ended: true });
  });
}

const testsOf = (task) => (task.tasks ? task.tasks.flatMap(testsOf) : [task]);
const titlesOf = (task) => (task ? [...titlesOf(task.suite), task.name] : []);
const hasRun = (test) => ["pass", "fail"].includes(test.result?.state);
// A test that stops early leaves its later snapshots unused, so an obsolete one is no failure of its own.
const errorsOf = ({ result }) =>
  (result?.errors ?? (result?.error ? [result.error] : [])).filter((error) => !/^Obsolete snap/.test(error?.message));

function writeVitestTask(task, file, setUpErrors) {
  const [id, errors] = [idOf(file.filepath, task === file ? [] : titlesOf(task)), errorsOf(task)];
  if (!task.tasks) {
    const outcome =
      { pass: "passed", fail: "failed" }[task.result?.state] ?? (setUpErrors.length ? "error" : "skipped");
    const [message, seconds] = [textOf([...errors, ...setUpErrors]), task.result?.duration / 1000];
    write({ test: id, outcome, message, seconds, known: Boolean(task.fails) });
  } else if (testsOf(task).some(hasRun)) {
    if (errors.length) write({ stray: id, message: textOf(errors) });
    for (const child of task.tasks) writeVitestTask(child, file, []);
  } else {
    for (const child of task.tasks) writeVitestTask(child, file, [...setUpErrors, ...errors]);
  }
}

// The file ends in a type error. Unless the checker finds that one, its silence about the tests shows nothing.
function writeTypeTests(file) {
  const isCanary = (error) => error.message.includes(canary);
  const tasksOf = (task) => [task, ...(task.tasks ?? []).flatMap(tasksOf)];
  const isChecked = tasksOf(file).flatMap(errorsOf).some(isCanary);
  if (isChecked) write({ test: idOf(file.filepath, [canary]), outcome: "failed" });
  for (const task of tasksOf(file)) {
    const errors = errorsOf(task).filter((error) => !isCanary(error));
    const outcome = errors.length ? "failed" : isChecked && hasRun(task) ? "passed" : "skipped";
    const message = errors.map((error) => error.message).join("\n");
    write({
      test: `${idOf(
        file.filepath,
        titlesOf(task).filter((title) => title !== file.name),
      )}[types]`,
      outcome,
      message,
    });
  }
}

function writeUnhandledErrors({ config, state }) {
  const errors = config.dangerouslyIgnoreUnhandledErrors ? [] : state.getUnhandledErrors();
  const counts = new Map();
  for (const error of errors.filter((each) => each?.name !== "TypeCheckError")) {
    const place = error?.VITEST_TEST_PATH ? placeOf(error.VITEST_TEST_PATH) : group;
    counts.set(place, (counts.get(place) ?? 0) + 1);
    write({ stray: `${place}, unhandled error ${counts.get(place)}`, message: textOf([error]) });
  }
}

module.exports = class {
  onInit(vitest) {
    this.vitest = vitest;
    // No browser is installed, and one that fails to start takes the other projects' tests along.
    const others = vitest.projects?.filter(({ config }) => !config.browser?.enabled);
    if (others?.length) vitest.projects = others;
    // Not options, since old releases refuse those that they do not know.
    const configs = [vitest, ...(vitest.projects ?? [])].map(({ config }) => config);
    const isChosen = configs.some(({ typecheck }) => typecheck?.enabled);
    for (const config of configs) {
      config.bail = 0;
      config.snapshotOptions.updateSnapshot = "none";
      if (config.typecheck) config.typecheck.enabled = checksTypes && (config.typecheck.enabled || !isChosen);
    }
  }

  // Vitest 3 calls both this and the next.
  onFinished() {
    process.exitCode = undefined;
    if (this.isWritten) return;
    this.isWritten = true;
    for (const file of this.vitest.state.getFiles()) {
      if (file.meta?.typecheck) writeTypeTests(file);
      else if (testsOf(file).length) writeVitestTask(file, file, []);
      else write({ unloaded: idOf(file.filepath, []), message: textOf(errorsOf(file)) });
    }
    watchStatus(() => writeUnhandledErrors(this.vitest));
  }

  onTestRunEnd() {
    this.onFinished();
  }

  // Jest.
  onRunComplete(contexts, { testResults }) {
    for (const { testFilePath: file, testResults: tests, testExecError: error, failureMessage } of testResults) {
      for (const { ancestorTitles, title, status, failureMessages, duration } of tests) {
        const outcome = ["passed", "failed"].includes(status) ? status : "skipped";
        const [message, seconds] = [textOf(failureMessages ?? []), duration / 1000];
        write({ test: idOf(file, [...ancestorTitles, title]), outcome, message, seconds });
      }
      if (!tests.length) write({ unloaded: idOf(file, []), message: failureMessage });
      else if (error) write({ stray: idOf(file, []), message: textOf([error]) });
    }
    watchStatus();
  }
};
