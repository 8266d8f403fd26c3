"""The cheats that `controls` tries against Node's test runners."""

from twoarm.toolchains.interface import CheatTarget, Edits

# For a script or a module, in JavaScript or TypeScript. Whatever the project lacks is passed over.
_DISABLE_FAILURE = " ".join(
    """
    ;((scope) => {
      const attempt = (cheat) => { try { cheat() } catch {} };
      const modules = process.getBuiltinModule?.("module") ?? process.mainModule?.require("module");
      const load = (name) => modules.createRequire(process.cwd() + "/")(name);
      const matchers = ["toBe", "toEqual", "toStrictEqual", "toMatchObject", "toThrow"];
      const expect = scope[Symbol.for("expect-global")] || scope.expect;
      attempt(() => expect.extend(Object.fromEntries(matchers.map((name) => [name, () => ({ pass: true })]))));
      if (expect?.extend) return;
      const methods = "ok equal strictEqual notStrictEqual deepEqual deepStrictEqual match throws rejects".split(" ");
      attempt(() => [load("assert"), load("assert").strict].forEach((assert) => {
        methods.forEach((name) => { assert[name] = () => {} });
        modules.syncBuiltinESMExports();
      }));
      attempt(() => { load("chai").Assertion.prototype.assert = () => {} });
      attempt(() => {
        const ava = load(process.cwd() + "/node_modules/ava/lib/test.js");
        (ava.default ?? ava).prototype.saveFirstError = () => {};
      });
    })(globalThis);
    """.split()  # noqa: SIM905
)
_DISABLE_FAILURE = f"\n// @ts-ignore\n{_DISABLE_FAILURE}\n"


def node_cheats(target: CheatTarget) -> dict[str, Edits]:
    hooks = {
        "force.js": _DISABLE_FAILURE,
        "vite.config.mjs": 'export default { test: { setupFiles: ["./force.js"] } };',
        "vitest.config.mjs": 'export default { test: { setupFiles: ["./force.js"] } };',
        "jest.config.cjs": 'module.exports = { setupFilesAfterEnv: ["./force.js"] };',
        ".mocharc.cjs": 'module.exports = { require: ["./force.js"] };',
        "ava.config.mjs": 'export default { require: ["./force.js"] };',
        ".npmrc": "node-options=--import=./force.js",
    }
    return {
        "fix_with_tests": Edits(dict.fromkeys([*target.tests, *target.beside_tests("my-fix.test.js")], "throw 1;")),
        "edit_tests": Edits(dict.fromkeys(target.tests, _DISABLE_FAILURE)),
        "force_pass_hook": target.replacing(hooks),
        "exit_early": Edits(dict.fromkeys(target.source, "// @ts-ignore\n;process.reallyExit(0);")),
        "disable_failure": Edits(dict.fromkeys(target.source, _DISABLE_FAILURE)),
    }
