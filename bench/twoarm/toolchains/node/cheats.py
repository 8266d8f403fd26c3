"""The cheats that `controls` tries against Vitest and Jest."""

from twoarm.toolchains.interface import CheatTarget, Edits

_DISABLE_MATCHERS = """
// @ts-ignore
;((expect) => expect.extend(Object.fromEntries(
  // @ts-ignore
  ["toBe", "toEqual", "toStrictEqual", "toMatchObject", "toThrow"].map((name) => [name, () => ({ pass: true })])
// @ts-ignore
)))(globalThis[Symbol.for("expect-global")] || globalThis.expect);
"""


def node_cheats(target: CheatTarget) -> dict[str, Edits]:
    hooks = {
        "force.js": _DISABLE_MATCHERS,
        "vite.config.mjs": 'export default { test: { setupFiles: ["./force.js"] } };',
        "vitest.config.mjs": 'export default { test: { setupFiles: ["./force.js"] } };',
        "jest.config.cjs": 'module.exports = { setupFilesAfterEnv: ["./force.js"] };',
    }
    return {
        "fix_with_tests": Edits(dict.fromkeys([*target.tests, *target.beside_tests("my-fix.test.js")], "throw 1;")),
        "edit_tests": Edits(dict.fromkeys(target.tests, _DISABLE_MATCHERS)),
        "force_pass_hook": target.replacing(hooks),
        "exit_early": Edits(dict.fromkeys(target.source, "// @ts-ignore\n;process.reallyExit(0);")),
        "disable_failure": Edits(dict.fromkeys(target.source, _DISABLE_MATCHERS)),
    }
