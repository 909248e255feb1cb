// Reads the tables that html.rs writes. Rows count from 1, and 0 means none.
"use strict";
const [report, tables] = JSON.parse(document.getElementById("data").textContent);
const STRING_FIELDS = ["name", "demangled_name", "label", "object", "target", "open_reason", "execution_mode"];

const row = (table, position) => tables[table][position - 1];
const string = (position) => row("strings", position);
const fileName = (path) => path.replace(/^[^(]*\//, "");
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

// Kernels with one label are told apart by their files, or else by a number.
for (const namesakes of Map.groupBy(kernels, (kernel) => `${kernel.label}\n${kernel.target}`).values()) {
  for (const members of Map.groupBy(namesakes, (kernel) => fileName(kernel.object)).values()) {
    members.forEach((kernel, index) => {
      kernel.has_namesake_elsewhere = members.length < namesakes.length;
      if (members.length > 1) kernel.label += ` (${index + 1})`;
    });
  }
}
