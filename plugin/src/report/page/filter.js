
// Finds the kernels that a word of the filter concerns. No word takes more than a pass over each string.

// The names that a user may know a kernel by.
function namesOf(kernel) {
  const bare = kernel.demangled_name.replace(/^void /, "").replace(/(\([^()]*\))?(\.(intern|static)\.\w+| \[target region.*)?$/, "");
  return [kernel.name, kernel.demangled_name, kernel.label, bare];
}

// These words stand for a limit or a verdict, and match no name.
const KEYWORDS = {
  lds: (kernel) => kernel.limits.includes("LDS"),
  vgprs: (kernel) => kernel.limits.includes("VGPRs"),
  sgprs: (kernel) => kernel.limits.includes("SGPRs"),
  "is:worse": (kernel) => kernel.change?.is_regression,
  "is:same": (kernel) => kernel.has_same_code,
  "is:different": (kernel) => !kernel.has_same_code,
  "is:open": (kernel) => kernel.open_reason,
  "is:generic": (kernel) => kernel.execution_mode === "generic",
};

// The qualified names in a text as people write them, one on each line: from `a::B<c::D>::f(int)` come
// `c::D`, `int` and `a::B::f`.
function plainNames(text) {
  const finished = [];
  const open = [""];
  for (const [token] of text.replaceAll("(anonymous namespace)::", "").matchAll(/[<>()]|[^<>()]+/g)) {
    if (token === "<" || token === "(") open.push("");
    else if ((token === ">" || token === ")") && open.length > 1) finished.push(open.pop());
    else open[open.length - 1] += token;
  }
  return [...new Set([...finished, ...open])].join("\n");
}

// A test for a whole name, which may also have a result type and parameters. Each piece between stars takes its
// first match, so nothing is tried twice, as it would be by one regular expression.
function globTest(glob) {
  const pieces = glob.split(/\*+/).map((piece) => piece.replace(/[.+^${}()|[\]\\]/g, "\\$&").replaceAll("?", "."));
  pieces[0] = "^(void )??" + pieces[0];
  pieces[pieces.length - 1] += "(?=\\(|$)";
  const patterns = pieces.map((piece) => new RegExp(piece, "g"));
  return (text) => {
    let position = 0;
    for (const pattern of patterns) {
      pattern.lastIndex = position;
      if (!pattern.test(text)) return false;
      position = pattern.lastIndex;
    }
    return true;
  };
}

// Both are made when they are first needed.
let lowerCaseStrings;
let plainStrings;

// For each row of a table, counted from 1, whether it passes a test. The test also gets the answers so far.
function search(rows, test) {
  const found = [false];
  rows.forEach((tested, index) => found.push(test(tested, found, index)));
  return found;
}

// Returns a test for kernels. Each table is searched once, since a row refers only to earlier tables and rows.
function concernedBy(word) {
  if (Object.hasOwn(KEYWORDS, word)) return KEYWORDS[word];
  const matchesGlob = /[*?]/.test(word) ? globTest(word) : () => false;
  const matches = (text) => text.includes(word) || matchesGlob(text);
  const isQualified = word.includes("::");
  lowerCaseStrings ??= tables.strings.map((text) => text.toLowerCase());
  if (isQualified) plainStrings ??= lowerCaseStrings.map(plainNames);

  const inString = search(lowerCaseStrings, (text, _, index) => matches(text) || (isQualified && plainStrings[index].includes(word)));
  const inFunction = search(tables.functions, ([name, label, object]) => inString[name] || inString[label] || inString[object]);
  const inStep = search(tables.steps, ([before, callee], found) => found[before] || inFunction[callee]);
  const inChain = search(tables.chains, ([, lastStep]) => inStep[lastStep]);
  const inVariable = search(tables.variables, ([name, , object, , , chain]) => inString[name] || inString[object] || inChain[chain]);
  const chains = ["vgprs_chain", "agprs_chain", "sgprs_chain", "stack_chain", "dynamic_chain", "cycle"];
  return (kernel) =>
    kernel.searched_strings.some((position) => inString[position]) ||
    matches(kernel.label.toLowerCase()) ||
    matches(kernel.limits.toLowerCase()) ||
    kernel.change?.changes.some((change) => change.cause?.toLowerCase().includes(word)) ||
    row("lists", kernel.inlined).some((position) => inFunction[position]) ||
    chains.some((field) => inChain[kernel[field]]) ||
    ["lds_variables", "unplaced_lds", "barriers"].some((field) => row("lists", kernel[field]).some((position) => inVariable[position]));
}
