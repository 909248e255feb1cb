"use strict";
const report = JSON.parse(document.getElementById("data").textContent);
const PAGE_SIZE = 100;
const SHADES = 4;
const LIMITS = {
  hardware: "hardware",
  workgroup_size: "workgroup size",
  lds: "LDS",
  vgprs: "VGPRs",
  sgprs: "SGPRs",
  waves_per_eu_attribute: "amdgpu-waves-per-eu",
};
const limits = (kernel) => kernel.limited_by.map((limit) => LIMITS[limit]).join(", ");
const number = (value) => value.toLocaleString("en-US");

const COLUMNS = [
  { title: "Kernel", style: "name", value: (k) => k.demangled_name },
  { title: "Waves/EU", style: "number", value: (k) => k.waves_per_eu },
  { title: "Limited by", value: limits },
  { title: "LDS", style: "number", value: (k) => k.lds_bytes },
  { title: "In gaps", style: "number", value: (k) => k.lds_gap_bytes },
  { title: "LDS map", style: "drawing", value: (k) => k.lds_bytes, draw: (k) => ldsMap(k, largestLds) },
  { title: "VGPRs", style: "number", value: (k) => k.vgprs },
  { title: "AGPRs", style: "number", value: (k) => k.agprs },
  { title: "SGPRs", style: "number", value: (k) => k.sgprs },
  { title: "Scratch", style: "number", value: (k) => k.scratch_bytes, draw: (k) => number(k.scratch_bytes) + (k.dynamic_stack ? "+" : "") },
  { title: "Barriers", style: "number", value: (k) => k.named_barriers },
];
const largestLds = report.kernels.reduce((largest, kernel) => Math.max(largest, kernel.lds_bytes), 1);
const view = { kernels: report.kernels, first: 0, column: null, descending: false, selected: null };

// Strings become text nodes, so a symbol's name is never read as markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// A kernel's LDS from address 0, with the gaps filled in.
function ldsRegions(kernel) {
  const regions = [];
  let end = 0;
  const add = (region) => {
    if (region.address > end) regions.push({ name: "gap", style: "gap", address: end, size: region.address - end });
    regions.push(region);
    end = Math.max(end, region.address + region.size);
  };
  if (kernel.lds_reserved_bytes) add({ name: "laid out by the compiler", style: "reserved", address: 0, size: kernel.lds_reserved_bytes });
  (kernel.causes?.lds_variables ?? []).forEach((variable, index) =>
    add({ ...variable, style: variable.size ? "shade" + (index % SHADES) : "dynamic" }));
  return regions;
}

const extent = (region) => (region.size ? `${number(region.size)} bytes` : "dynamic,") + ` at ${number(region.address)}`;

function ldsMap(kernel, scale) {
  const map = element("div", "map");
  map.style.width = (100 * kernel.lds_bytes) / scale + "%";
  for (const region of ldsRegions(kernel).filter((region) => region.size)) {
    const block = map.appendChild(element("span", region.style));
    block.style.flexGrow = region.size;
    block.title = `${region.name}: ${extent(region)}`;
  }
  return map;
}

function chainOf(chain, note = () => "") {
  const line = element("p", "chain");
  chain.functions.forEach((step, position) => {
    if (position === 1 && chain.omitted) line.append(` → (${number(chain.omitted)} more)`);
    if (position > 0) line.append(step.indirect ? " ⇢ (indirect) " : " → ");
    line.append(step.name, element("span", "faint", ` ${step.object}${note(step)}`));
  });
  return line;
}

function userOf(variable) {
  if (variable.chain) return [chainOf(variable.chain)];
  return variable.object ? [element("p", "chain faint", `${variable.object}: no record says who uses it, so all kernels do`)] : [];
}

function advice(savings) {
  const amounts = [[savings.lds_bytes, "bytes of LDS"], [savings.vgprs, "VGPRs"], [savings.sgprs, "SGPRs"]];
  return `To gain a wave, save ${amounts.filter(([amount]) => amount).map(([amount, unit]) => `${number(amount)} ${unit}`).join(" and ")}.`;
}

function showDetails(kernel) {
  const panel = document.getElementById("details");
  panel.replaceChildren();
  if (!kernel) return;
  const causes = kernel.causes ?? {};
  const heading = (text) => panel.append(element("h3", "", text));
  const line = (text, style = "") => panel.append(element("p", style, text));

  panel.append(element("h2", "", kernel.demangled_name));
  line(kernel.object + (kernel.whole_program ? ", compiled whole-program" : ""), "faint");
  heading(`Waves per EU: ${kernel.waves_per_eu}`);
  line(`Limited by ${limits(kernel)}. ${kernel.to_gain_a_wave ? advice(kernel.to_gain_a_wave) : ""}`);
  line(`Wave${kernel.wave_size}${kernel.cu_mode ? ", CU mode" : ""}, workgroups of ${kernel.workgroup_size}`, "faint");

  heading(`LDS: ${number(kernel.lds_bytes)} bytes, ${number(kernel.lds_gap_bytes)} lost to gaps`);
  if (kernel.lds_bytes) {
    panel.append(ldsMap(kernel, kernel.lds_bytes), element("div", "axis faint", element("span", "", "0"), element("span", "", number(kernel.lds_bytes))));
  }
  for (const region of ldsRegions(kernel)) {
    panel.append(element("p", "", element("span", "swatch " + region.style), region.name, element("span", "faint", " " + extent(region))), ...userOf(region));
  }
  for (const [key, title] of [["vgprs", "VGPRs"], ["agprs", "AGPRs"], ["sgprs", "SGPRs"]]) {
    heading(`${title}: ${kernel[key]}`);
    if (causes[key]) panel.append(chainOf(causes[key].chain, (step) => (step === causes[key].chain.functions.at(-1) ? `, uses ${causes[key].count}` : "")));
  }
  heading(`Scratch: ${number(kernel.scratch_bytes)} bytes${kernel.dynamic_stack ? ", plus a dynamic stack" : ""}`);
  if (causes.deepest_stack) panel.append(chainOf(causes.deepest_stack, (step) => `, ${number(step.frame_bytes)} bytes`));
  if (causes.dynamic_stack) {
    const { chain, cycle } = causes.dynamic_stack;
    if (cycle) panel.append(element("p", "", "Recursion:"), chainOf(cycle));
    panel.append(element("p", "", cycle ? "Reached by:" : "A frame sized at run time:"), chainOf(chain));
  }
  heading(`Named barriers: ${kernel.named_barriers}`);
  for (const barrier of causes.named_barriers ?? []) {
    panel.append(element("p", "", barrier.name, element("span", "faint", ` ${barrier.size} from id ${barrier.address}`)), ...userOf(barrier));
  }
}

function select(kernel, row) {
  document.querySelector("tr.selected")?.classList.remove("selected");
  row?.classList.add("selected");
  view.selected = kernel;
  showDetails(kernel);
}

// Only one page of rows exists at a time, however many kernels there are.
function showPage() {
  const kernels = view.kernels.slice(view.first, view.first + PAGE_SIZE);
  const rows = kernels.map((kernel) => {
    const row = element("tr", "", ...COLUMNS.map(({ style, value, draw }) =>
      element("td", style, draw ? draw(kernel) : style === "number" ? number(value(kernel)) : value(kernel))));
    row.firstChild.title = kernel.demangled_name;
    row.tabIndex = 0;
    row.onclick = row.onfocus = () => select(kernel, row);
    return row;
  });
  document.querySelector("tbody").replaceChildren(...rows);
  document.getElementById("list").scrollTop = 0;
  const last = view.first + kernels.length;
  document.getElementById("count").textContent =
    kernels.length ? `${number(view.first + 1)}–${number(last)} of ${number(view.kernels.length)}` : "No kernels";
  document.getElementById("previous").disabled = view.first === 0;
  document.getElementById("next").disabled = last === view.kernels.length;
  const position = Math.max(0, kernels.indexOf(view.selected));
  select(kernels[position], rows[position]);
}

function filterAndSort() {
  const words = document.getElementById("filter").value.toLowerCase().split(/\s+/);
  view.kernels = report.kernels.filter((kernel) => {
    const haystack = [kernel.demangled_name, kernel.name, kernel.object, limits(kernel)].join("\n").toLowerCase();
    return words.every((word) => haystack.includes(word));
  });
  if (view.column) {
    const { value } = view.column;
    const sign = view.descending ? -1 : 1;
    view.kernels.sort((a, b) => sign * ((value(a) > value(b)) - (value(a) < value(b))));
  }
  view.first = 0;
  showPage();
}

for (const column of COLUMNS) {
  const button = element("button", "", column.title);
  const header = document.querySelector("thead tr").appendChild(element("th", column.style, button));
  button.onclick = () => {
    view.descending = view.column === column ? !view.descending : Boolean(column.style) && column.style !== "name";
    view.column = column;
    view.selected = null;
    document.querySelector("th[aria-sort]")?.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", view.descending ? "descending" : "ascending");
    filterAndSort();
  };
}
for (const [id, step] of [["previous", -PAGE_SIZE], ["next", PAGE_SIZE]]) {
  document.getElementById(id).onclick = () => {
    view.first += step;
    showPage();
  };
}
document.getElementById("filter").oninput = filterAndSort;
document.getElementById("target").textContent = report.target;
showPage();
