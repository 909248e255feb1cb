//! The report as one self-contained page, which draws itself from tables.
//!
//! In the JSON every kernel spells out its own chains. Here each string, function, step of a chain,
//! variable and list is stored once, and referred to by its position. A chain is stored without its
//! kernel, as its last step, and each step refers to the one before, so kernels that reach a function
//! in the same way share all of it. `page/data.js` reads these tables.

use super::{Causes, Chain, Function, Kernel, Report, Variable, labels};
use crate::base::names::shorten;
use hashbrown::{Equivalent, HashMap};
use serde::Serialize;
use std::hash::Hash;

/// A position in a table, counted from 1 so that 0 can mean none.
type Row = u32;

#[derive(Serialize)]
#[serde(transparent)]
struct Table<T> {
    rows: Vec<T>,
    #[serde(skip)]
    positions: HashMap<T, Row>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), positions: HashMap::new() }
    }
}

impl<T: Clone + Eq + Hash> Table<T> {
    fn add<Key: ?Sized + Hash + Equivalent<T> + ToOwned<Owned = T>>(&mut self, row: &Key) -> Row {
        self.positions.get(row).copied().unwrap_or_else(|| {
            self.rows.push(row.to_owned());
            self.positions.insert(row.to_owned(), self.rows.len() as Row);
            self.rows.len() as Row
        })
    }
}

#[derive(Default, Serialize)]
struct Tables {
    strings: Table<String>,
    /// A name, its short form, a file, and a frame or a number of instructions.
    functions: Table<(Row, Row, Row, u64)>,
    /// The step before, a function, and 1 if the call is indirect.
    steps: Table<(Row, Row, u8)>,
    /// The first function unless that is the kernel, the last step, and the number omitted.
    chains: Table<(Row, Row, u32)>,
    /// A name, its short form, a file, an address, a size and a chain.
    variables: Table<(Row, Row, Row, u64, u64, Row)>,
    lists: Table<Vec<Row>>,
    #[serde(skip)]
    short_names: HashMap<Row, Row>,
    /// The names of the values that each of `kernels` has.
    kernel_fields: Vec<&'static str>,
    kernels: Vec<Vec<u64>>,
}

pub fn page(report: &Report) -> String {
    let mut tables = Tables::default();
    for (kernel, label) in report.kernels.iter().zip(labels::of_kernels(&report.kernels)) {
        let (fields, values) = tables.kernel(kernel, &label, report).into_iter().unzip();
        tables.kernel_fields = fields;
        tables.kernels.push(values);
    }
    let short = |names: &[String]| -> Vec<String> { names.iter().map(|name| shorten(name)).collect() };
    let head = serde_json::json!({
        "target": report.target,
        "output": report.output,
        "code_objects": report.code_objects.len(),
        "failure": report.failure,
        "comparison": report.comparison,
        "short_names": report.comparison.as_ref().map(|comparison| [short(&comparison.added), short(&comparison.removed)]),
    });
    let data =
        serde_json::to_string(&(head, tables)).expect("a report holds only strings, numbers and lists");
    let script = concat!(
        include_str!("page/data.js"),
        include_str!("page/filter.js"),
        include_str!("page/details.js"),
        include_str!("page/table.js")
    );
    format!(
        include_str!("page/page.html"),
        style = include_str!("page/style.css"),
        script = script,
        // In JSON a `<` occurs only in strings, and without one no name can end the script element.
        data = data.replace('<', "\\u003c")
    )
}

impl Tables {
    /// A kernel's values, each with the name that the page knows it by.
    fn kernel(&mut self, kernel: &Kernel, label: &str, report: &Report) -> Vec<(&'static str, u64)> {
        let no_causes = Causes::default();
        let causes = kernel.causes.as_ref().unwrap_or(&no_causes);
        let target =
            report.code_objects.get(kernel.code_object).map_or(&report.target, |object| &object.target);
        let execution_mode = kernel.execution_mode.map(|mode| mode.to_string());
        let limits: Vec<Row> =
            kernel.limited_by.iter().map(|limit| self.strings.add(limit.label())).collect();
        let hidden: Vec<Row> =
            kernel.hidden_arguments.iter().map(|name| self.strings.add(name.as_str())).collect();
        let mut unplaced = Vec::new();
        for variable in kernel.unplaced_lds() {
            unplaced.push(self.variable(&variable.name, &variable.object, 0, variable.size, None));
        }
        let mut inlined = Vec::new();
        for function in &causes.inlined {
            inlined.push(self.function(&function.name, &function.object, function.instructions));
        }
        let dynamic_stack = causes.dynamic_stack.as_ref();

        let mut small_values = vec![
            ("name", self.strings.add(kernel.name.as_str())),
            ("demangled_name", self.strings.add(kernel.demangled_name.as_str())),
            ("label", self.strings.add(label)),
            ("object", self.strings.add(kernel.object.as_str())),
            ("target", self.strings.add(target.as_str())),
            ("open_reason", self.strings.add(kernel.open_reason.as_deref().unwrap_or_default())),
            ("execution_mode", self.strings.add(execution_mode.as_deref().unwrap_or_default())),
            ("limited_by", self.lists.add(&limits)),
            ("hidden_arguments", self.lists.add(&hidden)),
            ("inlined", self.lists.add(&inlined)),
            ("unplaced_lds", self.lists.add(&unplaced)),
            ("lds_variables", self.placed(&causes.lds_variables)),
            ("barriers", self.placed(&causes.named_barriers)),
            ("stack_chain", self.chain(causes.deepest_stack.as_ref(), true)),
            ("dynamic_chain", self.chain(dynamic_stack.map(|reason| &reason.chain), false)),
            ("cycle", self.chain(dynamic_stack.and_then(|reason| reason.cycle.as_ref()), true)),
            ("vgprs", kernel.vgprs),
            ("agprs", kernel.agprs),
            ("sgprs", kernel.sgprs),
            ("vgpr_spills", kernel.vgpr_spills),
            ("sgpr_spills", kernel.sgpr_spills),
            ("wave_size", kernel.wave_size),
            ("workgroup_size", kernel.workgroup_size),
            ("waves_per_eu", kernel.waves_per_eu),
            ("save_vgprs", kernel.to_gain_a_wave.map_or(0, |savings| savings.vgprs)),
            ("save_sgprs", kernel.to_gain_a_wave.map_or(0, |savings| savings.sgprs)),
            ("whole_program", kernel.whole_program.into()),
            ("dynamic_stack", kernel.dynamic_stack.into()),
            ("cu_mode", kernel.cu_mode.into()),
        ];
        for (count_field, chain_field, cause) in [
            ("most_vgprs", "vgprs_chain", &causes.vgprs),
            ("most_agprs", "agprs_chain", &causes.agprs),
            ("most_sgprs", "sgprs_chain", &causes.sgprs),
        ] {
            small_values.push((count_field, cause.as_ref().map_or(0, |cause| cause.count)));
            small_values.push((chain_field, self.chain(cause.as_ref().map(|cause| &cause.chain), false)));
        }

        let mut values = vec![
            ("lds_bytes", kernel.lds_bytes),
            ("lds_gap_bytes", kernel.lds_gap_bytes),
            ("lds_reserved_bytes", kernel.lds_reserved_bytes),
            ("save_lds", kernel.to_gain_a_wave.map_or(0, |savings| savings.lds_bytes)),
            ("scratch_bytes", kernel.scratch_bytes),
            ("code_bytes", kernel.code_bytes.unwrap_or(0)),
            ("named_barriers", kernel.named_barriers),
        ];
        values.extend(small_values.into_iter().map(|(field, value)| (field, u64::from(value))));
        values
    }

    /// A name and its short form.
    fn name(&mut self, name: &str) -> (Row, Row) {
        let whole = self.strings.add(name);
        (whole, *self.short_names.entry(whole).or_insert_with(|| self.strings.add(&shorten(name))))
    }

    fn function(&mut self, name: &str, object: &str, size: u64) -> Row {
        let (name, short) = self.name(name);
        let object = self.strings.add(object);
        self.functions.add(&(name, short, object, size))
    }

    /// The first function is left out unless `keeps_first`, since it is the kernel and only its name is shown.
    fn chain(&mut self, chain: Option<&Chain>, keeps_first: bool) -> Row {
        let Some(Chain { functions, omitted }) = chain else { return 0 };
        let mut first = 0;
        let mut last_step = 0;
        for (position, Function { name, object, indirect, frame_bytes }) in functions.iter().enumerate() {
            if position != 0 {
                let callee = self.function(name, object, *frame_bytes);
                last_step = self.steps.add(&(last_step, callee, u8::from(*indirect)));
            } else if keeps_first {
                first = self.function(name, object, *frame_bytes);
            }
        }
        self.chains.add(&(first, last_step, *omitted))
    }

    fn variable(&mut self, name: &str, object: &str, address: u64, size: u64, chain: Option<&Chain>) -> Row {
        let (name, short) = self.name(name);
        let row = (name, short, self.strings.add(object), address, size, self.chain(chain, false));
        self.variables.add(&row)
    }

    fn placed(&mut self, variables: &[Variable]) -> Row {
        let mut rows = Vec::new();
        for Variable { name, object, address, size, chain } in variables {
            rows.push(self.variable(name, object, *address, *size, chain.as_ref()));
        }
        self.lists.add(&rows)
    }
}
