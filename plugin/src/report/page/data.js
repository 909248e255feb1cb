// Reads the tables that html.rs writes. Rows count from 1, and 0 means none.
"use strict";
const [report, tables] = JSON.parse(document.getElementById("data").textContent);
const STRING_FIELDS = ["name", "demangled_name", "label", "object", "target", "open_reason", "execution_mode"];
const MOST_TELLING_WORDS = 4;
const LONGEST_WORD = 32;

const row = (table, position) => tables[table][position - 1];
const string = (position) => row("strings", position);
const strings = (list) => row("lists", list).map(string);

function readFunction(position) {
  const [name, label, object, frame] = row("functions", position);
  return { name: string(name), label: string(label), object: string(object), frame };
}

function readChain(position, kernel) {
  const [first, last, omitted] = row("chains", position);
  const functions = [];
  for (let step = last; step; step = row("steps", step)[0]) {
    functions.push({ ...readFunction(row("steps", step)[1]), indirect: row("steps", step)[2] });
  }
  functions.push(first ? readFunction(first) : { name: kernel.demangled_name, label: kernel.label, object: kernel.object });
  return { functions: functions.reverse(), omitted };
}

function readVariables(list) {
  return row("lists", list).map((position) => {
    const [name, label, object, address, size, chain] = row("variables", position);
    return { name: string(name), label: string(label), object: string(object), address, size, chain };
  });
}

const kernels = tables.kernels.map((values, position) => {
  const kernel = { position, excesses: [], rank: Infinity };
  tables.kernel_fields.forEach((field, index) => (kernel[field] = values[index]));
  kernel.searched_strings = [kernel.name, kernel.demangled_name, kernel.label, kernel.object, kernel.target];
  for (const field of STRING_FIELDS) kernel[field] = string(kernel[field]);
  kernel.limits = strings(kernel.limited_by).join(", ").replace(/\bthe /g, "");
  return kernel;
});

// Kernels over a limit come first, and then those that changed, in the linker's order of severity.
const excesses = report.failure?.excesses ?? [];
const changes = report.comparison?.changed ?? [];
excesses.forEach((excess) => kernels[excess.kernel].excesses.push(excess));
report.comparison?.same_code?.forEach((position) => (kernels[position].has_same_code = true));
changes.forEach((change) => (kernels[change.kernel].change = change));
[...excesses, ...changes].forEach(({ kernel }, rank) => (kernels[kernel].rank = Math.min(kernels[kernel].rank, rank)));

// Long names can have one short form. Each then gets the first words that not all of its namesakes have.
function tellLabelsApart() {
  for (const [label, members] of Map.groupBy(kernels, (kernel) => kernel.label)) {
    if (members.every((kernel) => kernel.demangled_name === members[0].demangled_name)) continue;
    const holders = new Map();
    const keysOf = members.map((kernel) => {
      const counts = new Map();
      const words = kernel.demangled_name.match(/[\w.$#]+/g)?.filter((word) => word.length <= LONGEST_WORD) ?? [];
      return words.map((word) => word + "\n" + counts.set(word, (counts.get(word) ?? 0) + 1).get(word));
    });
    keysOf.flat().forEach((key) => holders.set(key, (holders.get(key) ?? 0) + 1));
    members.forEach((kernel, index) => {
      const own = keysOf[index].filter((key) => holders.get(key) < members.length);
      const rarest = new Set(own.toSorted((a, b) => holders.get(a) - holders.get(b)).slice(0, MOST_TELLING_WORDS));
      const words = own.filter((key) => rarest.has(key)).map((key) => key.split("\n")[0]);
      kernel.label = [label, ...new Set(words)].join(" ");
    });
  }
  for (const members of Map.groupBy(kernels, (kernel) => `${kernel.label}\n${kernel.target}`).values()) {
    if (members.length > 1) members.forEach((kernel, index) => (kernel.label += ` (${index + 1})`));
  }
}
tellLabelsApart();
