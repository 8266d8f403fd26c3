"""Node.js, with npm, pnpm or yarn, and Vitest, Jest, Mocha, AVA or node:test.

Read `toolchain`, then `project`, `packages`, `outside` and `install` for how packages get there. `runners` and
`scripts` say what a script runs, `workspace` which script runs a test file, and `tries` what else it takes. `runs`
makes that a plan, and `builds` spares it a build that was done before.
"""
