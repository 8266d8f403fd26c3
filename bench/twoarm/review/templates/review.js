"use strict";
// A choice is {seen, verdict, reason, statement}, as review/choices.py reads it. Each is stored under a key of its own,
// so that two tabs never overwrite each other's.
const $ = (id) => document.getElementById(id);
const { study, storage, tasks } = JSON.parse($("data").textContent);
const byId = new Map(tasks.map((task) => [task.id, task]));
const choices = new Map();
let listed = [];
let current;

// Choices

function asSaved(task, { seen, verdict, reason, statement }) {
  return { seen, verdict: verdict ?? null, reason: reason ?? "", statement: task.frozen ? null : (statement ?? null) };
}

function isApplied(task, choice) {
  const forms = [asSaved(task, choice), asSaved({}, choice)].map((form) => JSON.stringify(form));
  return task.applied && forms.includes(JSON.stringify(asSaved({}, task.applied)));
}

function load(task) {
  const choice = JSON.parse(localStorage.getItem(storage + task.id));
  if (choice && !isApplied(task, choice)) choices.set(task.id, choice);
  else choices.delete(task.id);
}

function choose(task, change) {
  const choice = { seen: task.seen, ...choices.get(task.id), ...change };
  choices.set(task.id, choice);
  $("saved").hidden = true;
  stored(() => localStorage.setItem(storage + task.id, JSON.stringify(choice)));
  drawChange(task);
}

function stored(use) {
  try {
    use();
  } catch {
    announce("This browser keeps nothing for this page. Save your decisions before you leave it.");
  }
}

const choiceOf = (task) => choices.get(task.id) ?? {};
const isEdited = (task) => (choiceOf(task).statement ?? task.statement).trim() !== task.statement;
const isChosen = (task) => Boolean(choiceOf(task).verdict) || isEdited(task);
const isStale = (task) => isChosen(task) && choiceOf(task).seen !== task.seen;
const isPending = (task) => isChosen(task) && !isStale(task);
const verdictOf = (task) => (isStale(task) ? null : (choiceOf(task).verdict ?? task.decided));
const isTask = (task) => !task.dropped || isChosen(task);

// Typing on a task that has changed confirms nothing, but an empty choice simply starts anew.
const edit = (change) => choose(current, isChosen(current) ? change : { ...change, seen: current.seen });

function decide(verdict) {
  choose(current, { verdict, seen: current.seen });
  move(1);
}

function save() {
  const blank = tasks.find((task) => isPending(task) && !task.frozen && choiceOf(task).statement?.trim() === "");
  if (blank) {
    show(blank);
    return announce("This task's statement is empty. Write one, or discard the edit.");
  }
  const pending = tasks.filter(isPending).map((task) => [task.id, asSaved(task, choiceOf(task))]);
  const text = JSON.stringify({ version: 1, study, tasks: Object.fromEntries(pending) }, null, 2);
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  // Under a name that is taken, the browser would save it as another, and the command would apply the older file.
  const download = `twoarm-review-${new Date().toISOString().slice(0, 19).replace(/\D/g, "")}.json`;
  element("a", { href, download }).click();
  const command = element("code", { textContent: `twoarm tasks apply ~/Downloads/${download}` });
  announce("Saved to your downloads. In the study, run ", command);
}

// Drawing

const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

function announce(...parts) {
  $("saved").hidden = false;
  $("saved").replaceChildren(...parts);
}

const SHOWN = {
  tasks: isTask,
  doubtful: (task) => isTask(task) && (task.doubts.length || isStale(task)),
  undecided: (task) => isTask(task) && !verdictOf(task),
  accept: (task) => verdictOf(task) === "accept",
  reject: (task) => verdictOf(task) === "reject",
  edited: (task) => task.edited || isEdited(task),
  dropped: (task) => task.dropped,
};

// Only a filter changes the list, so a task that was just decided stays one step back.
function filter(wanted = current) {
  const [words, flag, project] = [$("search").value.toLowerCase().split(/\s+/), $("flag").value, $("project").value];
  listed = tasks.filter(
    (task) =>
      SHOWN[$("show").value](task) &&
      (!flag || task.flags.includes(flag)) &&
      (!project || task.project === project) &&
      words.every((word) => task.words.includes(word)),
  );
  const kept = new Set(listed);
  for (const task of tasks) task.button.parentNode.hidden = !kept.has(task);
  show(kept.has(wanted) ? wanted : listed[0]);
}

function show(task) {
  if (current) {
    current.button.removeAttribute("aria-current");
    current.button.tabIndex = -1;
  }
  const isNew = task !== current;
  current = task;
  $("case").hidden = $("bar").hidden = !task;
  $("none").hidden = Boolean(task);
  if (!task) return;
  task.button.setAttribute("aria-current", "true");
  task.button.tabIndex = 0;
  $("place").textContent = `${listed.indexOf(task) + 1} of ${listed.length}`;
  if (isNew) {
    // The template has escaped all of the repository's text in this markup.
    const parts = element("template", { innerHTML: $(`case-${task.id}`).textContent }).content;
    for (const part of [...parts.children]) $("case").querySelector(`[data-part=${part.dataset.part}]`).replaceWith(part);
    for (const first of $("case").querySelectorAll(":not(.diff) + .diff")) first.open = true;
    $("title").textContent = task.title;
    $("unedited").textContent = task.statement;
    $("case").scrollTop = 0;
    history.replaceState(null, "", `#${task.id}`);
  }
  drawFields();
  task.button.scrollIntoView({ block: "nearest" });
}

function move(step) {
  const inList = $("list").contains(document.activeElement);
  show(listed[listed.indexOf(current) + step] ?? current);
  if (inList) current.button.focus();
  else $("case").scrollIntoView(); // on a phone, past the list
}

function drawFields() {
  $("statement").value = choiceOf(current).statement ?? current.statement;
  $("statement").readOnly = current.frozen;
  $("reason").value = choiceOf(current).reason ?? "";
  drawChange(current);
}

function drawChange(task) {
  drawItem(task);
  drawProgress();
  if (task !== current) return;
  for (const verdict of ["accept", "reject"]) $(verdict).setAttribute("aria-pressed", verdictOf(task) === verdict);
  $("clear").disabled = !choiceOf(task).verdict;
  $("stale").hidden = !isStale(task);
  $("before").hidden = !isEdited(task);
  $("hint").textContent = task.frozen
    ? `A frozen protocol rests on this statement, so ${isEdited(task) ? "your edit is not saved" : "it stays as it is"}.`
    : "Could a colleague fix the bug from this alone, without being told where or how?";
  fitStatement();
}

function fitStatement() {
  const [box, top] = [$("statement"), $("case").scrollTop];
  box.style.height = 0;
  box.style.height = `${box.scrollHeight + 2}px`;
  $("case").scrollTop = top;
}

function drawItem(task) {
  const verdict = verdictOf(task);
  const states = [verdict && `${verdict}ed`, isStale(task) && "changed", (task.edited || isEdited(task)) && "edited"];
  task.button.dataset.verdict = verdict ?? "";
  task.button.lastChild.textContent = [...states, task.dropped, ...task.doubts].filter(Boolean).join(" · ") || task.id;
}

function drawProgress() {
  const all = tasks.filter(isTask);
  const [decided, pending, stale] = [verdictOf, isPending, isStale].map((test) => all.filter(test).length);
  const parts = [`${decided} of ${all.length} decided`, pending && `${pending} to apply`, stale && `${stale} changed since you chose`];
  $("progress").textContent = parts.filter(Boolean).join(" · ");
  $("save").disabled = !pending;
}

// Wiring

const CLICKS = {
  accept: () => decide("accept"),
  reject: () => decide("reject"),
  clear: () => choose(current, { verdict: null }),
  next: () => move(1),
  previous: () => move(-1),
  discard: () => (edit({ statement: current.statement }), drawFields(), $("statement").focus()),
  save,
};
const BUTTON_KEYS = { a: "accept", r: "reject", u: "clear", j: "next", k: "previous", s: "save" };
const FIELD_KEYS = { e: "statement", w: "reason", "/": "search" };
const LIST_KEYS = { ArrowDown: "next", ArrowUp: "previous" };

const focusCase = () => $("case").focus({ preventScroll: true });

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const button = BUTTON_KEYS[key] ?? ($("list").contains(target) ? LIST_KEYS[key] : undefined);
  if (target.matches("input, textarea, select")) {
    if (key !== "Escape" && !(key === "Enter" && target.matches("input"))) return;
    target.blur();
    focusCase();
  } else if (button) {
    // A key that is held down may skim, but must not decide.
    const isSkim = button === "next" || button === "previous";
    if ((current || button === "save") && (isSkim || !event.repeat)) $(button).click();
  } else if (FIELD_KEYS[key]) $(FIELD_KEYS[key]).focus();
  else return;
  event.preventDefault();
}

stored(() => tasks.forEach(load));
tasks.sort((one, other) => isStale(other) - isStale(one));
for (const task of tasks) {
  task.words = [task.id, task.commit, task.title, task.statement, task.dropped, ...task.flags].join(" ").toLowerCase();
  task.button = element("button", { className: task.doubts.length ? "doubtful" : "", tabIndex: -1, onclick: () => show(task) });
  task.button.append(element("span", { textContent: task.title }), element("small"));
  $("list").appendChild(element("li")).append(task.button);
  drawItem(task);
}
for (const flag of new Set(tasks.flatMap((task) => task.flags).sort())) $("flag").add(new Option(flag));
for (const [id, action] of Object.entries(CLICKS)) $(id).onclick = action;
for (const id of ["search", "show", "flag", "project"]) $(id).oninput = () => filter();
$("statement").oninput = () => edit({ statement: $("statement").value });
$("reason").oninput = () => edit({ reason: $("reason").value });
// After a click, the space bar should scroll, and not press that button again on the next task.
$("bar").onclick = (event) => event.detail && event.target.closest("button") && focusCase();
addEventListener("keydown", onKey);
addEventListener("resize", fitStatement);
addEventListener("storage", ({ key }) => {
  const task = key?.startsWith(storage) && byId.get(key.slice(storage.length));
  if (!task) return;
  load(task);
  if (task === current) drawFields();
  else drawChange(task);
});
const first = tasks.find(isStale) ?? byId.get(location.hash.slice(1));
if (!(first ? isTask(first) : tasks.some(isTask))) $("show").value = "dropped";
drawProgress();
filter(first);
focusCase();
