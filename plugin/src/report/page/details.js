
// Draws one kernel in the side panel.
const SHADES = 4;
const MOST_VARIABLES_LISTED = 200;
const RESOURCES = {
  execution_mode: "Execution mode",
  waves_per_eu: "Waves per EU",
  workgroup_size: "Largest workgroup",
  vgprs: "VGPRs",
  agprs: "AGPRs",
  sgprs: "SGPRs",
  vgpr_spills: "VGPR spills",
  sgpr_spills: "SGPR spills",
  lds_bytes: "LDS bytes",
  scratch_bytes: "Scratch bytes",
  dynamic_stack: "Dynamic stack",
  code_bytes: "Code bytes",
};
// These count as 0 or 1.
const CHOICES = { dynamic_stack: ["no", "yes"], execution_mode: ["SPMD", "generic"] };
const NUMBER_FORMAT = new Intl.NumberFormat("en-US");
const number = (value) => NUMBER_FORMAT.format(value);
const byId = (id) => document.getElementById(id);

// Strings become text nodes, so a symbol's name is never read as markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}
const heading = (text) => element("h3", "", text);
const paragraph = (...children) => element("p", "", ...children);
const faint = (text) => element("span", "faint", text);
const aside = (text) => element("p", "faint", text);

// A kernel's LDS from address 0. What no variable covers is a gap, unless the compiler laid it out.
function ldsRegions(kernel) {
  const regions = [];
  let end = 0;
  const fillTo = (address) => {
    const reserved = Math.min(address, kernel.lds_reserved_bytes);
    if (reserved > end) regions.push({ name: "laid out by the compiler", style: "reserved", address: end, size: reserved - end });
    end = Math.max(end, reserved);
    if (address > end) regions.push({ name: "gap", style: "gap", address: end, size: address - end });
  };
  readVariables(kernel.lds_variables).forEach((variable, index) => {
    fillTo(variable.address);
    regions.push({ ...variable, style: variable.size ? "shade" + (index % SHADES) : "dynamic" });
    end = Math.max(end, variable.address + variable.size);
  });
  fillTo(kernel.lds_reserved_bytes);
  return regions;
}

// A short name, with the whole one as its tooltip.
function named({ name, label = name }) {
  return Object.assign(element("span", "", label), { title: name });
}

const extent = (region) => (region.size ? `${number(region.size)} bytes` : "dynamic,") + ` at ${number(region.address)}`;

// Beyond the most that are listed, the rest are drawn as one block.
function ldsMap(kernel, scale) {
  const map = element("div", "map");
  map.style.width = (100 * kernel.lds_bytes) / scale + "%";
  const regions = ldsRegions(kernel).filter((region) => region.size);
  const [rest] = regions.splice(MOST_VARIABLES_LISTED);
  if (rest) regions.push({ name: "the rest", style: "reserved", address: rest.address, size: kernel.lds_bytes - rest.address });
  for (const region of regions) {
    const block = map.appendChild(element("span", region.style));
    block.style.flexGrow = region.size;
    block.title = `${region.label ?? region.name}: ${extent(region)}`;
  }
  return map;
}

// One step on each line. A file is named without its folder, which is in the tooltip.
function chainList(position, kernel, note = () => "") {
  const { functions, omitted } = readChain(position, kernel);
  const steps = functions.map((step, index) => {
    const file = faint(` ${fileName(step.object)}${note(step, index === functions.length - 1)}`);
    file.title = step.object;
    return element("li", "", index === 0 ? "" : step.indirect ? "⇢ (indirect) " : "→ ", named(step), file);
  });
  if (omitted) steps.splice(1, 0, element("li", "faint", `→ (${number(omitted)} more)`));
  return element("ol", "chain", ...steps);
}

function userOf(variable, kernel) {
  if (variable.chain) return [chainList(variable.chain, kernel)];
  return variable.object ? [aside(`${variable.object}: no record says who uses it, so all kernels do`)] : [];
}

function changeSection({ change }) {
  if (!change) return [];
  const lines = change.changes.map(({ resource, before, after, is_regression, cause }) => {
    const figure = (value) => CHOICES[resource]?.[value] ?? number(value);
    const text = `${RESOURCES[resource]}: ${figure(before)} → ${figure(after)}`;
    return element("p", is_regression ? "worse" : "", text, cause ? faint(`, since ${cause}`) : "");
  });
  for (const [verb, names] of [["added", change.hidden_arguments_added], ["removed", change.hidden_arguments_removed]]) {
    if (names.length) lines.push(paragraph(`Hidden arguments ${verb}: ${names.join(", ")}`));
  }
  return [heading("Since the baseline"), ...lines];
}

function occupancySection(kernel) {
  if (kernel.excesses.length) {
    return [heading("Over a limit"), ...kernel.excesses.map((excess) => element("p", "worse", `It ${excess.message}.`))];
  }
  const amounts = [[kernel.save_lds, "bytes of LDS"], [kernel.save_vgprs, "VGPRs"], [kernel.save_sgprs, "SGPRs"]];
  const savings = amounts.filter(([amount]) => amount).map(([amount, unit]) => `${number(amount)} ${unit}`);
  return [
    heading(`Waves per EU: ${kernel.waves_per_eu}`),
    paragraph(`Limited by ${kernel.limits}.`, savings.length ? ` To gain a wave, save ${savings.join(" and ")}.` : ""),
    aside(`Wave${kernel.wave_size}${kernel.cu_mode ? ", CU mode" : ""}, workgroups of ${kernel.workgroup_size}`),
  ];
}

function ldsSection(kernel) {
  const regions = ldsRegions(kernel);
  const hasUnowned = regions.some((region) => region.style === "reserved");
  const fate = hasUnowned ? "removed, or its address is not known" : "removed by the compiler";
  const unlisted = regions.splice(MOST_VARIABLES_LISTED).length;
  const axis = element("div", "axis faint", element("span", "", "0"), element("span", "", number(kernel.lds_bytes)));
  return [
    heading(`LDS: ${number(kernel.lds_bytes)} bytes, ${number(kernel.lds_gap_bytes)} lost to gaps`),
    ...(kernel.lds_bytes ? [ldsMap(kernel, kernel.lds_bytes), axis] : []),
    ...regions.flatMap((region) => [
      paragraph(element("span", "swatch " + region.style), named(region), faint(" " + extent(region))),
      ...userOf(region, kernel),
    ]),
    ...(unlisted ? [aside(`And ${number(unlisted)} more, which --why-kernel lists.`)] : []),
    ...readVariables(kernel.unplaced_lds).map((variable) =>
      paragraph(named(variable), faint(` ${number(variable.size)} bytes in ${variable.object}: ${fate}`))),
  ];
}

function registerSection(kernel, kind) {
  const [chain, most] = [kernel[kind + "_chain"], kernel["most_" + kind]];
  const place = chain && readChain(chain, kernel).functions.length === 1 ? " in its own body" : "";
  const extra = chain ? kernel[kind] - most : 0;
  const reasons = {
    sgprs: `The hardware takes ${extra} more than the code names, for VCC, XNACK and flat scratch.`,
    vgprs: kernel.agprs && `The other ${extra} are for the AGPRs, which count as VGPRs too.`,
  };
  return [
    heading(`${RESOURCES[kind]}: ${kernel[kind]}`),
    ...(chain ? [chainList(chain, kernel, (_, isLast) => (isLast ? `, uses ${most}${place}` : ""))] : []),
    ...(extra > 0 ? [aside(reasons[kind] || `The compiler counts ${extra} more than the code names.`)] : []),
  ];
}

function stackSection(kernel) {
  const parts = [heading(`Scratch: ${number(kernel.scratch_bytes)} bytes${kernel.dynamic_stack ? ", plus a dynamic stack" : ""}`)];
  if (kernel.stack_chain) parts.push(chainList(kernel.stack_chain, kernel, (step) => `, ${number(step.frame)} bytes`));
  if (kernel.cycle) parts.push(paragraph("Recursion:"), chainList(kernel.cycle, kernel));
  if (kernel.dynamic_chain) parts.push(paragraph(kernel.cycle ? "Reached by:" : "A frame sized at run time:"), chainList(kernel.dynamic_chain, kernel));
  return parts;
}

function inlinedSection(kernel) {
  const functions = row("lists", kernel.inlined).map(readFunction);
  const lines = functions.map((callee) => paragraph(named(callee), faint(` ${fileName(callee.object)}, ${number(callee.frame)} instructions`)));
  return lines.length ? [heading("Largest functions inlined or removed"), ...lines] : [];
}

function codeLine(kernel) {
  if (!report.comparison?.same_code) return [];
  return [aside(kernel.has_same_code ? "Same code as in the baseline, apart from addresses" : "Other code than in the baseline")];
}

function detailsOf(kernel) {
  const isShortened = kernel.label !== kernel.demangled_name;
  return [
    element("h2", "", kernel.label),
    ...(isShortened ? [element("details", "faint", element("summary", "", "Full name"), kernel.demangled_name)] : []),
    aside(kernel.object + (kernel.target === report.target ? "" : ` for ${kernel.target}`) + (kernel.whole_program ? ", compiled whole-program" : "")),
    ...(kernel.open_reason ? [paragraph(element("strong", "", "Open: "), `its code can differ from LTO's, because ${kernel.open_reason}.`)] : []),
    ...codeLine(kernel),
    ...changeSection(kernel),
    ...(kernel.execution_mode ? [heading(`Execution mode: ${kernel.execution_mode}`)] : []),
    ...occupancySection(kernel),
    ...ldsSection(kernel),
    ...["vgprs", "agprs", "sgprs"].flatMap((kind) => registerSection(kernel, kind)),
    heading(`Spills: ${number(kernel.vgpr_spills)} VGPRs, ${number(kernel.sgpr_spills)} SGPRs`),
    aside("Those of its callees are not counted."),
    ...(kernel.code_bytes ? [heading(`Code: ${number(kernel.code_bytes)} bytes`), aside("That of its callees is not counted.")] : []),
    ...inlinedSection(kernel),
    ...stackSection(kernel),
    heading(`Named barriers: ${kernel.named_barriers}`),
    ...readVariables(kernel.barriers).flatMap((barrier) => [
      paragraph(named(barrier), faint(` ${barrier.size} from id ${barrier.address}`)),
      ...userOf(barrier, kernel),
    ]),
    heading("Hidden arguments"),
    aside(strings(kernel.hidden_arguments).join(", ") || "None but those for the launch's geometry"),
  ];
}

function showDetails(...contents) {
  byId("details").replaceChildren(...contents);
  byId("details").scrollTop = 0;
}
