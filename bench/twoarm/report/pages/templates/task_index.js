"use strict";
// Draws the grid and opens trials. Other people's text only ever becomes text nodes.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const dialog = byId("trial");
const ROWS_AT_ONCE = Math.min(50, Math.ceil(1000 / (data.arms.length * data.repeats)));
const KINDS = {
  resolved: ["\u2713", "Resolved"],
  false: ["!", 'Unresolved, but said "fixed"'],
  unresolved: ["\u00d7", "Unresolved"],
  missing: ["?", "Not checked"],
};

for (const task of data.tasks) {
  task.trials = task.trials.map((row) => Object.fromEntries(data.columns.map((name, index) => [name, row[index]])));
  task.trials.sort((one, other) => one.arm - other.arm || one.repeat - other.repeat);
}

function make(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function kindOf(trial) {
  if (trial.resolved === null) return "missing";
  return trial.resolved ? "resolved" : trial.claim === "fixed" ? "false" : "unresolved";
}

const nameOf = (trial) => data.arms[trial.arm] + (data.repeats > 1 ? `, repeat ${trial.repeat}` : "");
const linkTo = (task, trial) => `#trial=${[task.id, data.arms[trial.arm], trial.repeat].map(encodeURIComponent).join("/")}`;
const has = (kind) => (task) => task.trials.some((trial) => kindOf(trial) === kind);

function armsDiffer(task) {
  const resolved = data.arms.map(() => 0);
  for (const trial of task.trials) resolved[trial.arm] += trial.resolved;
  const isComplete = task.trials.length === data.arms.length * data.repeats && !has("missing")(task);
  return isComplete && new Set(resolved).size > 1;
}

const filters = [
  ["All tasks", () => true],
  ["The arms differ", armsDiffer],
  ['A false "fixed"', has("false")],
  ["Not checked", has("missing")],
].map(([label, test]) => [label, data.tasks.filter(test)]).filter(([, tasks], index) => tasks.length || !index);

function opener(task, trial, attributes, ...children) {
  const button = make("button", { type: "button", ...attributes }, ...children);
  button.addEventListener("click", () => show(task, trial));
  return button;
}

function rowOf(task) {
  const cells = data.arms.map(() => make("td", {}));
  for (const trial of task.trials) {
    const kind = kindOf(trial);
    const label = `${nameOf(trial)}: ${KINDS[kind][1]}${trial.analysed ? "" : " (past the stop, not analysed)"}`;
    const style = `cell ${kind}${trial.analysed ? "" : " past"}`;
    cells[trial.arm].append(opener(task, trial, { class: style, title: label, "aria-label": label }, KINDS[kind][0]));
  }
  const name = task.title ? [task.title, make("small", {}, task.id)] : [task.id];
  return make("tr", {}, make("th", { scope: "row" }, ...name), ...cells);
}

function drawGrid(most) {
  const wanted = byId("search").value.trim().toLowerCase();
  const tasks = filters[byId("filter").selectedIndex][1].filter((task) => `${task.id} ${task.title}`.toLowerCase().includes(wanted));
  const header = make("tr", {}, ...["Task", ...data.arms].map((name) => make("th", { scope: "col" }, name)));
  const rows = tasks.slice(0, most).map(rowOf);
  byId("grid").replaceChildren(make("thead", {}, header), make("tbody", {}, ...rows));
  byId("shown").textContent = `Showing ${rows.length} of ${tasks.length}.`;
  byId("more").hidden = rows.length === tasks.length;
  byId("more").onclick = () => drawGrid(2 * most);
}

function diff(text) {
  const styleOf = (line) =>
    /^(@@|diff |--- (a\/|\/dev)|\+\+\+ (b\/|\/dev))/.test(line) ? "hunk" : { "+": "added", "-": "removed" }[line[0]] ?? "";
  const lines = text.trimEnd().split("\n").filter((line) => !/^index [0-9a-f]+\.\./.test(line));
  return make("pre", {}, ...lines.map((line) => make("span", { class: styleOf(line) }, line)));
}

const part = (title, ...children) => make("div", {}, make("h3", {}, title), ...children);
const note = (text) => make("p", { class: "note" }, text);
const prose = (text) => (text.trim() ? make("pre", {}, text.trim()) : note("Nothing."));

function measuresOf(trial) {
  const measures = {
    Result: KINDS[kindOf(trial)][1], Why: trial.reason, Claim: trial.claim, Stop: trial.stop, "Patch lines": trial.patch_lines,
    Seconds: trial.agent_seconds, Tokens: trial.tokens, Cost: trial.cost, Flags: trial.flags?.replaceAll(";", ", "),
  };
  const shown = (value) => (typeof value === "number" ? value.toLocaleString("en", { maximumFractionDigits: 4 }) : value.replaceAll("_", " "));
  const known = Object.entries(measures).filter(([, value]) => value || value === 0);
  return make("dl", { class: "measures" }, ...known.map(([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, shown(value)))));
}

function textsOf(task, text) {
  if (!text) return [note("This page does not hold this trial's text. The note above the grid says why.")];
  const failures = (text.failed ?? []).map(([test, why]) => make("pre", {}, make("b", {}, test), why));
  const none = note(text.failed ? "None." : "No test run was recorded.");
  return [
    make("div", { class: "pair" }, part("Statement", prose(task.statement)), part("Final message", prose(text.message))),
    make("div", { class: "pair" }, part("The agent's change", text.patch ? diff(text.patch) : note("No change.")), part("The reference fix", diff(task.reference))),
    part("Required tests that did not pass", ...(failures.length ? failures : [none])),
    note(`Its files are in ${text.folder}`),
  ];
}

function show(task, trial) {
  const close = make("button", { type: "button" }, "Close");
  close.addEventListener("click", () => dialog.close());
  const others = task.trials.filter((other) => other.repeat === trial.repeat).map((other) =>
    opener(task, other, other === trial ? { "aria-current": "true" } : {}, `${KINDS[kindOf(other)][0]} ${nameOf(other)}`));
  dialog.replaceChildren(
    make("header", {}, make("h2", { id: "trial-title" }, task.title || task.id), close),
    make("article", {}, make("p", { class: "switch" }, ...others), measuresOf(trial), ...textsOf(task, trial.text)),
  );
  if (!dialog.open) dialog.showModal();
  dialog.querySelector("[aria-current]").focus();
  location.replace(linkTo(task, trial));
}

function followLink() {
  if (!location.hash.startsWith("#trial=") || dialog.open) return;
  for (const task of data.tasks) {
    const trial = task.trials.find((each) => linkTo(task, each) === location.hash);
    if (trial) show(task, trial);
  }
}

byId("filter").append(...filters.map(([label, tasks]) => make("option", {}, `${label} (${tasks.length})`)));
byId("legend").append(...Object.entries(KINDS).filter(([kind]) => data.tasks.some(has(kind))).map(([kind, [mark, label]]) => make("span", {}, make("i", { class: kind }, mark), label)));
for (const id of ["filter", "search"]) byId(id).addEventListener("input", () => drawGrid(ROWS_AT_ONCE));
dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
// No element has this id, so the page stays where it is.
dialog.addEventListener("close", () => location.replace("#closed"));
addEventListener("hashchange", followLink);
drawGrid(ROWS_AT_ONCE);
followLink();
