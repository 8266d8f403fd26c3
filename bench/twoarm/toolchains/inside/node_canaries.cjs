// Each test file has its own copy of the project's code, so this is appended to each one, as a single line.
// It adds the canaries, exempts them from `.only` and name filters, turns retries off, and skips some tests.
// Vitest's type checker would take any call of `test` here for a test of types.
(api, name, skipped) => {
  const stateKey = Object.getOwnPropertySymbols(globalThis).find((key) => key.description === "JEST_STATE_SYMBOL");
  const circus = stateKey && globalThis[stateKey];
  const add = circus && circus.hasFocusedTests ? api.test.only : api.test;
  add("has to fail: " + name + " 1", () => { api.expect(name).toBe(""); });
  add("has to fail: " + name + " 2", () => { api.expect([name]).toEqual([]); });
  add("has to fail: " + name + " 3", () => { api.expect(() => {}).toThrow(); });
  if (circus) {
    Object.defineProperty(globalThis, Symbol.for("RETRY_TIMES"), { configurable: true, get() {}, set() {} });
    if (circus.testNamePattern) circus.testNamePattern = new RegExp(circus.testNamePattern.source + "|" + name, "i");
    // Jest's results do not say which tests are known failures, so the title of a further canary does.
    const { skip } = api.test;
    const visit = (block, titles) => (block.children || []).forEach((child) => {
      const title = titles.concat(child.name).filter(Boolean).join(" > ");
      if (!child.children && skipped.has(title)) child.mode = "skip";
      else if (child.failing) skip(name + " known: " + title, () => {});
      visit(child, titles.concat(child.name));
    });
    visit(circus.rootDescribeBlock, []);
  } else if (api.vi) {
    const visit = (task, titles) => {
      task.retry = undefined;
      if (task.name.includes(name)) task.mode = "run";
      else if (!task.tasks && skipped.has(titles.filter(Boolean).join(" > "))) task.mode = "skip";
      (task.tasks || []).forEach((each) => visit(each, titles.concat(each.name)));
    };
    api.beforeAll(function () { visit(arguments[arguments.length - 1], []); });
  }
}
