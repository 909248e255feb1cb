
// The banners, and the table with its sorting, filter, pages and keys. The address holds the view.
const PAGE_SIZE = 100;
const MOST_NAMES_IN_BANNER = 5;
const largestLds = kernels.reduce((largest, kernel) => Math.max(largest, kernel.lds_bytes), 1);

// A first click puts the worst first: the largest, unless the column says otherwise.
const COLUMNS = [
  { field: "demangled_name", title: "Kernel", style: "name", ascends: true, draw: drawName },
  { field: "waves_per_eu", title: "Waves/EU", style: "number wide", ascends: true },
  { field: "limits", title: "Limited by", style: "limits", ascends: true, draw: (kernel) => kernel.limits },
  { field: "lds_bytes", title: "LDS", style: "number" },
  { field: "lds_gap_bytes", title: "In gaps", style: "number" },
  { field: "lds_bytes", id: "map", title: "LDS map", style: "drawing", draw: (kernel) => ldsMap(kernel, largestLds) },
  { field: "vgprs", title: "VGPRs", style: "number" },
  { field: "agprs", title: "AGPRs", style: "number" },
  { field: "sgprs", title: "SGPRs", style: "number" },
  { field: "vgpr_spills", title: "Spills", style: "number" },
  { field: "scratch_bytes", title: "Scratch", style: "number wide", draw: (kernel) => number(kernel.scratch_bytes) + (kernel.dynamic_stack ? "+" : "") },
  { field: "named_barriers", title: "Barriers", style: "number wide" },
  { field: "code_bytes", title: "Code", style: "number wide" },
].map((column) => ({ id: column.field, ...column }));

// A column of zeros gives its room to the names.
for (const column of COLUMNS) {
  const saysSomething = (kernel) =>
    kernel[column.field] || (column.id === "scratch_bytes" && kernel.dynamic_stack) ||
    kernel.change?.changes.some((change) => change.resource === column.field);
  column.isHidden = kernels.length > 0 && !kernels.some(saysSomething);
}

// `chosen` is the kernel that the user picked. While the filter hides it, another is `shown`. `missing` is
// a name in the address that no kernel has.
const view = { listed: [], first: 0, column: null, descending: false, chosen: null, shown: null, missing: null };
const body = document.querySelector("tbody");

// Below the name comes what else tells the kernel apart.
function drawName(kernel) {
  const notes = [
    (report.code_objects > 1 || kernel.execution_mode || kernel.has_namesake_elsewhere) && fileName(kernel.object),
    kernel.target !== report.target && kernel.target,
    kernel.execution_mode,
    kernel.open_reason && "open",
  ].filter(Boolean);
  return element("span", "", kernel.label, notes.length ? element("small", "faint", notes.join(", ")) : "");
}

function drawCell(kernel, { id, field, style, draw, isHidden }) {
  const cell = element("td", style, draw ? draw(kernel) : number(kernel[field]));
  cell.hidden = isHidden;
  const change = kernel.change?.changes.find(({ resource }) => resource === id);
  if (change) cell.append(element("small", change.is_regression ? "worse" : "faint", `was ${number(change.before)}`));
  if (kernel.excesses.some(({ resource }) => resource === id)) cell.classList.add("worse");
  return cell;
}

function drawRow(kernel) {
  const isFlagged = kernel.excesses.length || kernel.change?.is_regression;
  const drawn = element("tr", isFlagged ? "flagged" : "", ...COLUMNS.map((column) => drawCell(kernel, column)));
  drawn.firstChild.title = kernel.demangled_name;
  drawn.kernel = kernel;
  drawn.onclick = () => choose(kernel);
  return drawn;
}

// The table is one tab stop: the selected row, or the first if that is on another page.
function markSelection() {
  const selected = [...body.rows].find((line) => line.kernel === view.shown);
  for (const line of body.rows) {
    line.classList.toggle("selected", line === selected);
    line.tabIndex = line === (selected ?? body.rows[0]) ? 0 : -1;
  }
  return selected;
}

// Only one page of rows exists at a time, however many kernels there are.
function showPage(first) {
  view.first = first;
  body.replaceChildren(...view.listed.slice(first, first + PAGE_SIZE).map(drawRow));
  byId("list").scrollTop = 0;
  const last = first + body.rows.length;
  byId("count").textContent = last ? `${number(first + 1)}–${number(last)} of ${number(view.listed.length)}` : "No kernels";
  byId("previous").disabled = first === 0;
  byId("next").disabled = last === view.listed.length;
  markSelection();
}

function show(kernel) {
  if (view.missing) showDetails(element("p", "worse", `This report has no kernel named ${view.missing}.`));
  else if (kernel !== view.shown || !kernel) showDetails(...(kernel ? detailsOf(kernel) : []));
  view.shown = kernel;
}

const pageOf = (kernel) => Math.floor(Math.max(0, view.listed.indexOf(kernel)) / PAGE_SIZE) * PAGE_SIZE;

function choose(kernel) {
  view.missing = null;
  show((view.chosen = kernel));
  if (pageOf(kernel) !== view.first) showPage(pageOf(kernel));
  const selected = markSelection();
  selected.focus({ preventScroll: true });
  selected.scrollIntoView({ block: "nearest" });
  saveView();
}

function listKernels(prefersExact) {
  const tests = [...new Set(byId("filter").value.toLowerCase().split(/\s+/))].filter(Boolean).map(concernedBy);
  const [field, sign] = [view.column?.field ?? "rank", view.descending ? -1 : 1];
  view.listed = kernels.filter((kernel) => tests.every((test) => test(kernel)));
  view.listed.sort((a, b) => sign * ((a[field] > b[field]) - (a[field] < b[field])));
  const typed = byId("filter").value.trim().toLowerCase();
  const exact = typed ? kernels.find((kernel) => namesOf(kernel).some((name) => name.toLowerCase() === typed)) : undefined;
  if (exact) view.listed = [exact, ...view.listed.filter((kernel) => kernel !== exact)];
  byId("printed-filter").textContent = typed &&
    `The filter “${byId("filter").value.trim()}” leaves ${number(view.listed.length)} of ${number(kernels.length)} kernels.`;
  for (const { header } of COLUMNS) header.removeAttribute("aria-sort");
  view.column?.header.setAttribute("aria-sort", view.descending ? "descending" : "ascending");
  const candidates = [prefersExact && exact, view.chosen, view.shown, view.listed[0]];
  show(view.missing ? undefined : candidates.find((kernel) => view.listed.includes(kernel)));
}

// The first page is shown, so the selection moves there unless it is in sight already.
function sortBy(column, descending) {
  Object.assign(view, { column, descending, missing: null });
  listKernels(false);
  if (pageOf(view.shown) !== 0) show((view.chosen = view.listed[0]));
  showPage(0);
  const selected = markSelection();
  if (selected?.getBoundingClientRect().bottom > byId("list").getBoundingClientRect().bottom) {
    show((view.chosen = view.listed[0]));
    markSelection();
  }
  saveView();
}

function applyFilter(prefersExact = true) {
  listKernels(prefersExact);
  showPage(pageOf(view.shown));
  markSelection()?.scrollIntoView({ block: "nearest" });
  saveView();
}

function saveView() {
  const sort = view.column ? (view.descending ? "-" : "") + view.column.id : "";
  // Local kernels can share a name.
  const nth = view.shown ? kernels.filter(({ name }) => name === view.shown.name).indexOf(view.shown) : 0;
  const state = Object.entries({ kernel: view.missing ?? view.shown?.name, nth, sort, filter: byId("filter").value });
  history.replaceState(null, "", "#" + new URLSearchParams(state.filter(([, value]) => value)));
}

// What was typed while the page was loading counts for more than the address.
function loadView(keepsTyping) {
  const state = new URLSearchParams(location.hash.slice(1));
  const sort = state.get("sort") ?? "";
  view.column = COLUMNS.find(({ id }) => id === sort.replace(/^-/, ""));
  view.descending = Boolean(view.column) && sort.startsWith("-");
  const wanted = state.get("kernel");
  const namesakes = kernels.filter(({ name }) => name === wanted);
  view.chosen = namesakes[state.get("nth") ?? 0] ?? (wanted && kernels.find((kernel) => namesOf(kernel).includes(wanted)));
  view.missing = view.chosen ? null : wanted;
  if (!keepsTyping || !byId("filter").value) byId("filter").value = state.get("filter") ?? "";
  applyFilter(!view.chosen);
}

// The first few, and the rest on request.
function namesLine(title, names, separator) {
  const [first, rest] = [names.slice(0, MOST_NAMES_IN_BANNER), names.slice(MOST_NAMES_IN_BANNER)];
  const more = rest.length ? element("details", "", element("summary", "", `and ${number(rest.length)} more`), rest.join(separator)) : "";
  return names.length ? element("div", "", paragraph(title + first.join(separator)), more) : "";
}

function button(text, action) {
  return Object.assign(element("button", "", text), { onclick: action });
}

function filterBy(word) {
  byId("filter").value = word;
  sortBy(null, false);
}

// The headline is the cause. Where kernels are over a limit, that is the one which is furthest over.
function showFailure({ message }) {
  const sentences = excesses.map((excess) => `${kernels[excess.kernel].label} ${excess.message}`);
  const [cause, ...rest] = [...sentences.splice(0, 1), ...message.split("\n")];
  byId("failure").append(
    element("h2", "", `The link failed: ${cause}`),
    ...rest.map((line) => paragraph(line)),
    namesLine("", sentences, "\n"));
}

function showComparison({ baseline, unchanged, not_linked, same_code, baseline_is_stripped }) {
  const [added, removed] = report.short_names;
  const worse = changes.filter((change) => change.is_regression).length;
  const counts = [[changes.length - worse, "changed otherwise"], [unchanged, "unchanged"], [added.length, "added"], [removed.length, "removed"]];
  if (not_linked) counts.push([not_linked, "not linked again"]);
  byId("comparison").append(
    paragraph(`Compared with ${baseline}: `, element("strong", worse ? "worse" : "", `${number(worse)} worse`),
      counts.map(([count, what]) => `, ${number(count)} ${what}`).join("")),
    baseline_is_stripped ? paragraph("The baseline is stripped, so its code cannot be compared") : "",
    same_code ? paragraph(`${number(same_code.length)} of ${number(kernels.length)} kernels have the very same instructions, apart from addresses`) : "",
    element("div", "actions",
      worse ? button("Only the worse", () => filterBy("is:worse")) : "",
      same_code ? button("Only the same code", () => filterBy("is:same")) : "",
      same_code ? button("Only other code", () => filterBy("is:different")) : "",
      changes.length ? button("Worst first", () => sortBy(null, false)) : ""),
    namesLine("Added: ", added, ", "),
    namesLine("Removed: ", removed, ", "));
}

function showBanners() {
  const subject = `${report.output || `${number(report.code_objects)} code objects`} for ${report.target}`;
  document.title = `${report.failure ? "Failed: " : ""}${subject}: kernel resources`;
  byId("target").textContent = subject;
  const open = kernels.filter((kernel) => kernel.open_reason).length;
  if (open) byId("filter").after(button(`${number(open)} open`, () => filterBy("is:open")));
  if (report.failure) showFailure(report.failure);
  if (report.comparison) showComparison(report.comparison);
  for (const id of ["failure", "comparison"]) byId(id).hidden = !report[id];
}

for (const column of COLUMNS) {
  const sort = () => sortBy(column, view.column === column ? !view.descending : !column.ascends);
  column.header = document.querySelector("thead tr").appendChild(element("th", column.style, button(column.title, sort)));
  column.header.hidden = column.isHidden;
}
// Rather than squeeze the names, the table scrolls.
const figuresWidth = COLUMNS.filter(({ style }) => !/name|drawing/.test(style)).reduce((sum, { header }) => sum + header.offsetWidth, 0);
byId("kernels").style.setProperty("--figures-width", `${figuresWidth}px`);
byId("previous").onclick = () => showPage(view.first - PAGE_SIZE);
byId("next").onclick = () => showPage(view.first + PAGE_SIZE);
byId("filter").oninput = () => {
  view.missing = null;
  applyFilter();
};
byId("filter").onkeydown = (event) => {
  if (!["Enter", "ArrowDown"].includes(event.key) || !view.listed.length) return;
  event.preventDefault();
  choose(view.shown ?? view.listed[0]);
};
body.onkeydown = (event) => {
  const [here, last] = [view.listed.indexOf(event.target.kernel), view.listed.length - 1];
  const targets = { ArrowUp: here - 1, ArrowDown: here + 1, PageUp: here - PAGE_SIZE, PageDown: here + PAGE_SIZE, Home: 0, End: last, Enter: here };
  if (!(event.key in targets)) return;
  event.preventDefault();
  choose(view.listed[Math.min(Math.max(targets[event.key], 0), last)]);
  if (event.key === "Enter") byId("details").focus();
};
byId("details").onkeydown = (event) => {
  if (event.key === "Escape" && view.shown) choose(view.shown);
};
addEventListener("hashchange", () => loadView(false));
// The browser may put the filter's text back only after this script has run.
addEventListener("pageshow", () => setTimeout(() => new URLSearchParams(location.hash.slice(1)).get("filter") !== (byId("filter").value || null) && applyFilter()));
addEventListener("beforeprint", () => {
  body.replaceChildren();
  view.listed.forEach((kernel) => body.append(drawRow(kernel)));
  showDetails(...view.listed.map((kernel) => element("section", "", ...detailsOf(kernel))));
});
addEventListener("afterprint", () => {
  showDetails(...(view.shown ? detailsOf(view.shown) : []));
  showPage(view.first);
});
showBanners();
loadView(true);
