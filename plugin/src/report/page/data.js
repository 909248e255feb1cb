// Reads the tables that html.rs writes. Rows count from 1, and 0 means none.
"use strict";
const [report, tables] = JSON.parse(document.getElementById("data").textContent);
const KERNEL_FIELDS = `name demangled_name object vgprs agprs sgprs wave_size workgroup_size waves_per_eu
  limited_by hidden_arguments declared_lds lds_variables barriers most_vgprs most_agprs most_sgprs
  vgprs_chain agprs_chain sgprs_chain stack_chain dynamic_chain cycle
  lds_bytes lds_gap_bytes lds_reserved_bytes scratch_bytes named_barriers
  save_lds save_vgprs save_sgprs whole_program dynamic_stack cu_mode`.split(/\s+/);
const LONGEST_PLAIN_NAME = 48;

const row = (table, position) => tables[table][position - 1];
const string = (position) => row("strings", position);
const strings = (list) => row("lists", list).map(string);

function readFunction(position) {
  const [name, object, frame] = row("functions", position);
  return { name: string(name), object: string(object), frame };
}

function readChain(position, kernel) {
  const [first, last, omitted] = row("chains", position);
  const functions = [];
  for (let step = last; step; step = row("steps", step)[0]) {
    functions.push({ ...readFunction(row("steps", step)[1]), indirect: row("steps", step)[2] });
  }
  functions.push(first ? readFunction(first) : { name: kernel.demangled_name, object: kernel.object });
  return { functions: functions.reverse(), omitted };
}

function readVariables(list) {
  return row("lists", list).map((position) => {
    const [name, object, address, size, chain] = row("variables", position);
    return { name: string(name), object: string(object), address, size, chain };
  });
}

const kernels = tables.kernels.map((values, position) => {
  const kernel = { position, excesses: [], rank: Infinity };
  KERNEL_FIELDS.forEach((field, index) => (kernel[field] = index < 3 ? string(values[index]) : values[index]));
  kernel.limits = strings(kernel.limited_by).join(", ").replace(/\bthe /g, "");
  return kernel;
});

// Kernels over a limit come first, and then those that changed, in the linker's order of severity.
const excesses = report.failure?.excesses ?? [];
const changes = report.comparison?.changed ?? [];
excesses.forEach((excess) => kernels[excess.kernel].excesses.push(excess));
changes.forEach((change) => (kernels[change.kernel].change = change));
[...excesses, ...changes].forEach(({ kernel }, rank) => (kernels[kernel].rank = Math.min(kernels[kernel].rank, rank)));

// A long C++ name loses its namespaces, and then the words that all its namesakes have too.
function shortenNames() {
  const families = new Map();
  for (const kernel of kernels) {
    kernel.label = kernel.demangled_name;
    if (kernel.label.length <= LONGEST_PLAIN_NAME || !/^(void )?[\w(].*(::|\()/.test(kernel.label)) continue;
    const bare = kernel.label.replace(/^void /, "").replace(/(\w+|\(anonymous namespace\))::/g, "");
    const [stem, ...words] = bare.match(/[\w.$]+|[^\w.$]/g);
    const counts = new Map();
    const keys = words.map((word) => word + "\n" + counts.set(word, (counts.get(word) ?? 0) + 1).get(word));
    if (!families.has(stem)) families.set(stem, []);
    families.get(stem).push({ kernel, words, keys });
  }
  for (const [stem, members] of families) {
    const holders = new Map();
    members.forEach(({ keys }) => keys.forEach((key) => holders.set(key, (holders.get(key) ?? 0) + 1)));
    const labels = members.map(({ words, keys }) => {
      const own = words.filter((word, index) => /\w/.test(word) && holders.get(keys[index]) < members.length);
      const whole = stem + words.join("");
      return whole.length <= LONGEST_PLAIN_NAME ? whole : [stem, ...own].join(" … ") + " …";
    });
    const uses = new Map();
    labels.forEach((label) => uses.set(label, (uses.get(label) ?? 0) + 1));
    members.forEach(({ kernel }, index) => uses.get(labels[index]) === 1 && (kernel.label = labels[index]));
  }
}
shortenNames();

// Returns a test for the kernels that a word of the filter concerns. A word with * or ? can also be a
// glob for a whole name. Each table is searched once, since a row refers only to earlier tables and rows.
function concernedBy(word) {
  const pattern = word.replace(/[.+^${}()|[\]\\]/g, "\\$&").replace(/\*+/g, ".*").replaceAll("?", ".");
  const glob = /[*?]/.test(word) && new RegExp(`^(void )?${pattern}(\\(.*)?$`);
  const matches = (text) => text.includes(word) || (glob && glob.test(text));
  const search = (table, test) => tables[table].reduce((found, it) => (found.push(test(it, found)), found), [false]);
  const inString = search("strings", (text) => matches(text.toLowerCase()));
  const inFunction = search("functions", ([name]) => inString[name]);
  const inStep = search("steps", ([before, callee], found) => found[before] || inFunction[callee]);
  const inChain = search("chains", ([, last]) => inStep[last]);
  const inVariable = search("variables", ([name, , , , chain]) => inString[name] || inChain[chain]);
  return (kernel) =>
    tables.kernels[kernel.position].slice(0, 3).some((name) => inString[name]) ||
    matches(kernel.limits.toLowerCase()) ||
    ["vgprs_chain", "agprs_chain", "sgprs_chain", "stack_chain", "dynamic_chain", "cycle"].some((it) => inChain[kernel[it]]) ||
    ["lds_variables", "declared_lds", "barriers"].some((list) => row("lists", kernel[list]).some((it) => inVariable[it]));
}
