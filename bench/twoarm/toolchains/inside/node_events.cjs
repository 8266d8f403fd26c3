// What the reporters of all test runners share. Each appends a JSON line for each event to the file in TWOARM_REPORT.
const { appendFileSync, readdirSync, readFileSync } = require("fs");
const { createRequire } = require("module");
const { join, relative } = require("path");
const { pathToFileURL } = require("url");
const { inspect } = require("util");

const WORKSPACE = "/workspace";
const { canary, paths, checksTypes, skip } = require("./tests.json");
const { TWOARM_REPORT, TWOARM_PLACE } = process.env;
delete process.env.TWOARM_REPORT;
delete process.env.TWOARM_PLACE;

const skipped = new Set(skip);

function write(event) {
  if (event.outcome === "skipped" && skipped.has(event.test)) return;
  appendFileSync(TWOARM_REPORT, `${JSON.stringify(event)}\n`);
}

const testFiles = paths.map((path) => join(WORKSPACE, path));

// A task's test file ends in a call of its marker, by which it is still known once a build has compiled it.
const markerOf = (file) => `${canary}_${testFiles.indexOf(file)}_`;

function sourceOf(file) {
  if (testFiles.includes(file)) return file;
  const text = readFileSync(file, "utf8");
  return testFiles.find((each) => text.includes(markerOf(each)));
}

function* scriptsIn(folder) {
  for (const entry of readdirSync(folder, { withFileTypes: true })) {
    const place = join(folder, entry.name);
    if (entry.isFile() && /\.[cm]?js$/.test(entry.name)) yield place;
    else if (entry.isDirectory() && !["node_modules", ".git"].includes(entry.name)) yield* scriptsIn(place);
  }
}

// What a build has made of a test file that is not plain JavaScript.
const compiledFrom = (file) =>
  /\.[cm]?js$/.test(file) ? [] : [...scriptsIn(WORKSPACE)].filter((each) => sourceOf(each) === file).sort();

const placeOf = (file) => relative(WORKSPACE, file);
const idOf = (file, titles) => `${placeOf(file)}::${titles.filter(Boolean).join(" > ")}`;

// Numbers the second and later tests of one name.
const counts = new Map();
function unique(id) {
  counts.set(id, (counts.get(id) ?? 0) + 1);
  return counts.get(id) > 1 ? `${id}[${counts.get(id)}]` : id;
}

const textOf = (errors) => errors.map((error) => String(error?.stack || error?.message || error)).join("\n");

// With the values that an assertion compared, which Mocha and node:test keep beside its message.
function failureOf(error) {
  const [text, ...frames] = textOf([error]).split(/\n(?= +at )/);
  const values = ["expected", "actual"].filter((key) => error?.[key] !== undefined);
  return [text, ...values.map((key) => `${key}: ${inspect(error[key]).slice(0, 500)}`), ...frames].join("\n");
}

const falseClaims = (assert) => [
  () => assert.ok(false),
  () => assert.equal(1, 2),
  () => assert.strictEqual(1, 2),
  () => assert.deepEqual([1], []),
  () => assert.deepStrictEqual([1], []),
  () => assert.throws(() => {}),
];
const LIBRARIES = {
  chai: ({ assert, expect }) => [...falseClaims(assert), () => expect(1).to.equal(2), () => expect([1]).to.eql([])],
  should: (should) => [() => should(1).equal(2), () => should([1]).eql([])],
  "expect.js": (expect) => [() => expect(1).to.be(2), () => expect([1]).to.eql([])],
  expect: ({ expect }) => [() => expect(1).toBe(2), () => expect([1]).toEqual([])],
};

// The canary of a runner that has no assertions of its own. It passes if any that the file can import fails to throw.
async function runCanary(file, ...others) {
  const claims = [require("assert"), require("assert").strict, ...others].flatMap(falseClaims);
  const load = createRequire(file);
  for (const [name, claimsOf] of Object.entries(LIBRARIES)) {
    try {
      const path = load.resolve(name);
      // Only chai can have been loaded without a trace in require's cache.
      const library = require.cache[path]?.exports ?? (name === "chai" && (await import(pathToFileURL(path))));
      if (library) claims.push(...claimsOf(library.assert ? library : (library.default ?? library)));
    } catch {}
  }
  for (const claim of claims) {
    try {
      claim();
      return;
    } catch {}
  }
  throw new Error("This is a canary, which has to fail.");
}

module.exports = {
  variables: { TWOARM_REPORT, TWOARM_PLACE },
  group: TWOARM_PLACE,
  canary,
  canaryTitle: `has to fail: ${canary}`,
  checksTypes,
  testFiles,
  compiledFrom,
  failureOf,
  idOf,
  markerOf,
  placeOf,
  runCanary,
  skipped,
  sourceOf,
  textOf,
  unique,
  write,
};
