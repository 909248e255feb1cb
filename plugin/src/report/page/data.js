// Reads the tables that html.rs writes. Rows count from 1, and 0 means none.
"use strict";
const [report, tables] = JSON.parse(document.getElementById("data").textContent);
const KERNEL_FIELDS = `name demangled_name label object vgpr_spills sgpr_spills inlined
  vgprs agprs sgprs wave_size workgroup_size waves_per_eu
  limited_by hidden_arguments declared_lds lds_variables barriers most_vgprs most_agprs most_sgprs
  vgprs_chain agprs_chain sgprs_chain stack_chain dynamic_chain cycle
  lds_bytes lds_gap_bytes lds_reserved_bytes scratch_bytes named_barriers
  save_lds save_vgprs save_sgprs whole_program dynamic_stack cu_mode`.split(/\s+/);
const NAME_FIELDS = 4;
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
    const [name, object, address, size, chain] = row("variables", position);
    return { name: string(name), object: string(object), address, size, chain };
  });
}

const kernels = tables.kernels.map((values, position) => {
  const kernel = { position, excesses: [], rank: Infinity };
  KERNEL_FIELDS.forEach((field, index) => (kernel[field] = index < NAME_FIELDS ? string(values[index]) : values[index]));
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
  for (const members of Map.groupBy(kernels, (kernel) => kernel.label).values()) {
    if (members.length > 1) members.forEach((kernel, index) => (kernel.label += ` (${index + 1})`));
  }
}
tellLabelsApart();

// The names that a user may know a kernel by.
function namesOf(kernel) {
  const bare = kernel.demangled_name.replace(/^void /, "").replace(/\([^()]*\)(\.(intern|static)\.\w+)?$/, "");
  return [kernel.name, kernel.demangled_name, kernel.label, bare];
}

// These words of the filter stand for a limit or a verdict, and match no name.
const KEYWORDS = {
  lds: (kernel) => kernel.limits.includes("LDS"),
  vgprs: (kernel) => kernel.limits.includes("VGPRs"),
  sgprs: (kernel) => kernel.limits.includes("SGPRs"),
  "is:worse": (kernel) => kernel.change?.is_regression,
  "is:different": (kernel) => !kernel.has_same_code,
};

// Returns a test for the kernels that a word of the filter concerns. A word with * or ? can also be a
// glob for a whole name. Each table is searched once, since a row refers only to earlier tables and rows.
function concernedBy(word) {
  if (Object.hasOwn(KEYWORDS, word)) return KEYWORDS[word];
  const pattern = word.replace(/[.+^${}()|[\]\\]/g, "\\$&").replace(/\*+/g, ".*").replaceAll("?", ".");
  const glob = /[*?]/.test(word) && new RegExp(`^(void )?${pattern}(\\(.*)?$`);
  const matches = (text) => text.includes(word) || (glob && glob.test(text));
  const search = (table, test) => tables[table].reduce((found, it) => (found.push(test(it, found)), found), [false]);
  const inString = search("strings", (text) => matches(text.toLowerCase()));
  const inFunction = search("functions", ([name, label]) => inString[name] || inString[label]);
  const inStep = search("steps", ([before, callee], found) => found[before] || inFunction[callee]);
  const inChain = search("chains", ([, last]) => inStep[last]);
  const inVariable = search("variables", ([name, , , , chain]) => inString[name] || inChain[chain]);
  return (kernel) =>
    tables.kernels[kernel.position].slice(0, NAME_FIELDS).some((name) => inString[name]) ||
    matches(kernel.label.toLowerCase()) ||
    row("lists", kernel.inlined).some((it) => inFunction[it]) ||
    matches(kernel.limits.toLowerCase()) ||
    ["vgprs_chain", "agprs_chain", "sgprs_chain", "stack_chain", "dynamic_chain", "cycle"].some((it) => inChain[kernel[it]]) ||
    ["lds_variables", "declared_lds", "barriers"].some((list) => row("lists", kernel[list]).some((it) => inVariable[it]));
}
