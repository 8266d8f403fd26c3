"use strict";
// Filters and sorts the tasks. The view is all in the address, after "#tasks?", so links and the back button work.
function startIndex(choices) {
  const form = document.getElementById("task-filters");
  const body = document.querySelector("#task-index tbody");
  const rows = [...body.rows];
  const names = rows.map((row) => row.cells[0].textContent.toLowerCase());
  const filters = [...new Set(choices.filters.map(([filter]) => filter))];
  let shownOrder = rows;

  function addField(label, name, field) {
    const wrapper = document.createElement("label");
    wrapper.append(label, Object.assign(field, { name }));
    form.append(wrapper);
  }

  function addSelect(label, name, options) {
    const select = document.createElement("select");
    select.append(...options.map(([value, text]) => new Option(text, value)));
    addField(label, name, select);
  }

  function draw() {
    const view = new URLSearchParams(location.hash.split("?")[1]);
    for (const field of form.elements) {
      field.value = view.get(field.name) ?? "";
      if (field.selectedIndex < 0) field.selectedIndex = 0;
    }
    const wanted = form.elements.search.value.trim().toLowerCase();
    const chosen = choices.filters.filter(([filter, value]) => form.elements[filter].value === value);
    const sets = chosen.map(([, , , members]) => new Set(members));
    rows.forEach((row, number) => (row.hidden = !(names[number].includes(wanted) && sets.every((set) => set.has(number)))));

    const order = choices.orders[form.elements.sort.selectedIndex][2].map((number) => rows[number]);
    if (form.elements.order.value) order.reverse();
    if (order.some((row, place) => row !== shownOrder[place])) {
      body.replaceChildren();
      for (const row of (shownOrder = order)) body.append(row);
    }

    const status = document.getElementById("tasks-shown");
    const count = rows.filter((row) => !row.hidden).length;
    status.textContent = `Showing ${count.toLocaleString("en")} of ${rows.length.toLocaleString("en")}.`;
    if (count < rows.length) status.append(Object.assign(document.createElement("a"), { href: "#tasks", text: "Show all" }));
  }

  function follow(isReturning) {
    draw();
    if (location.hash.startsWith("#tasks?") && !isReturning) document.getElementById("tasks").scrollIntoView();
  }

  addField("Find", "search", Object.assign(document.createElement("input"), { type: "search" }));
  for (const filter of filters) {
    const options = choices.filters.filter(([each]) => each === filter);
    const labelled = options.map(([, value, label, members]) => [value, `${label} (${members.length})`]);
    addSelect(filter[0].toUpperCase() + filter.slice(1), filter, [["", "Any"], ...labelled]);
  }
  addSelect("Sort by", "sort", choices.orders.map(([value, label], place) => [place ? value : "", label]));
  addSelect("Order", "order", [["", "Normal"], ["reversed", "Reversed"]]);
  Object.assign(form, { hidden: false, autocomplete: "off" });

  // One search is one entry in the history, however many letters it has.
  let isTyping = false;
  form.addEventListener("input", (event) => {
    const view = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
    const isSearch = event.target.name === "search";
    history[isSearch && isTyping ? "replaceState" : "pushState"](null, "", view.size ? `#tasks?${view}` : "#tasks");
    isTyping = isSearch;
    draw();
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("hashchange", () => {
    isTyping = false;
    follow(false);
  });
  // After the back button, the browser puts the page where it was.
  follow(performance.getEntriesByType("navigation")[0]?.type === "back_forward");
}

const taskChoices = document.getElementById("task-choices");
if (taskChoices) startIndex(JSON.parse(taskChoices.textContent));
