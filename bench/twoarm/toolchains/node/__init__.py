"""Node.js, with npm, pnpm or yarn, and Vitest or Jest."""
