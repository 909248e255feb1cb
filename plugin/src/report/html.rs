//! The report as one self-contained page, which draws itself from tables.
//!
//! In the JSON every kernel spells out its own chains. Here each string, function, step of a chain,
//! variable and list is stored once, and referred to by its position. A chain is stored without its
//! kernel, as its last step, and each step refers to the one before, so kernels that reach a function
//! in the same way share all of it. `page/data.js` reads these tables.

use super::{Causes, Chain, Kernel, Report, Variable, json};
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
pub struct Tables {
    strings: Table<String>,
    /// A name, its short form, a file, and a frame or a number of instructions.
    functions: Table<(Row, Row, Row, u64)>,
    /// The step before, a function, and 1 if the call is indirect.
    steps: Table<(Row, Row, u8)>,
    /// The first function unless that is the kernel, the last step, and the number omitted.
    chains: Table<(Row, Row, u32)>,
    /// A name, a file, an address, a size and a chain.
    variables: Table<(Row, Row, u64, u64, Row)>,
    lists: Table<Vec<Row>>,
    #[serde(skip)]
    short_names: HashMap<Row, Row>,
    /// In the order of `KERNEL_FIELDS` in `page/data.js`.
    kernels: Vec<Vec<u64>>,
}

impl Tables {
    pub fn add(&mut self, kernel: &Kernel, causes: Option<&Causes>) {
        let no_causes = Causes::default();
        let causes = causes.unwrap_or(&no_causes);
        let registers = [&causes.vgprs, &causes.agprs, &causes.sgprs].map(Option::as_ref);
        let [vgpr_chain, agpr_chain, sgpr_chain] =
            registers.map(|it| self.chain(it.map(|it| &it.chain), false));
        let [most_vgprs, most_agprs, most_sgprs] = registers.map(|it| it.map_or(0, |it| it.count));
        let dynamic_stack = causes.dynamic_stack.as_ref();
        let limits: Vec<_> = kernel.limited_by.iter().map(|it| self.strings.add(it.label())).collect();
        let hidden: Vec<_> = kernel.hidden_arguments.iter().map(|it| self.strings.add(it.as_str())).collect();
        let declared =
            kernel.declared_lds.iter().map(|it| self.variable(&it.name, &it.object, 0, it.size, None));
        let declared: Vec<_> = declared.collect();
        let inlined: Vec<_> =
            causes.inlined.iter().map(|it| self.function(&it.name, &it.object, it.instructions)).collect();
        let savings =
            kernel.to_gain_a_wave.map_or([0; 3], |it| [it.lds_bytes, it.vgprs.into(), it.sgprs.into()]);
        let flags = [kernel.whole_program, kernel.dynamic_stack, kernel.cu_mode].map(u64::from);
        let small = [
            self.strings.add(kernel.name.as_str()),
            self.strings.add(kernel.demangled_name.as_str()),
            self.strings.add(&shorten(&kernel.demangled_name)),
            self.strings.add(kernel.object.as_str()),
            kernel.vgpr_spills,
            kernel.sgpr_spills,
            self.lists.add(&inlined),
            kernel.vgprs,
            kernel.agprs,
            kernel.sgprs,
            kernel.wave_size,
            kernel.workgroup_size,
            kernel.waves_per_eu,
            self.lists.add(&limits),
            self.lists.add(&hidden),
            self.lists.add(&declared),
            self.placed(&causes.lds_variables),
            self.placed(&causes.named_barriers),
            most_vgprs,
            most_agprs,
            most_sgprs,
            vgpr_chain,
            agpr_chain,
            sgpr_chain,
            self.chain(causes.deepest_stack.as_ref(), true),
            self.chain(dynamic_stack.map(|it| &it.chain), false),
            self.chain(dynamic_stack.and_then(|it| it.cycle.as_ref()), true),
        ];
        let sizes = [
            kernel.lds_bytes,
            kernel.lds_gap_bytes,
            kernel.lds_reserved_bytes,
            kernel.scratch_bytes,
            kernel.named_barriers,
        ];
        self.kernels.push([&small.map(u64::from)[..], &sizes, &savings, &flags].concat());
    }

    fn function(&mut self, name: &str, object: &str, size: u64) -> Row {
        let name = self.strings.add(name);
        let short = *self
            .short_names
            .entry(name)
            .or_insert_with(|| self.strings.add(&shorten(&self.strings.rows[name as usize - 1])));
        let row = (name, short, self.strings.add(object), size);
        self.functions.add(&row)
    }

    /// The first function is left out unless `keeps_first`, since it is the kernel and only its name is shown.
    fn chain(&mut self, chain: Option<&Chain>, keeps_first: bool) -> Row {
        let Some(Chain { functions, omitted }) = chain else { return 0 };
        let first = functions
            .first()
            .filter(|_| keeps_first)
            .map_or(0, |it| self.function(&it.name, &it.object, it.frame_bytes));
        let last = functions.iter().skip(1).fold(0, |before, it| {
            let step = (before, self.function(&it.name, &it.object, it.frame_bytes), it.indirect.into());
            self.steps.add(&step)
        });
        self.chains.add(&(first, last, *omitted))
    }

    fn variable(&mut self, name: &str, object: &str, address: u64, size: u64, chain: Option<&Chain>) -> Row {
        let row = (self.strings.add(name), self.strings.add(object), address, size, self.chain(chain, false));
        self.variables.add(&row)
    }

    fn placed(&mut self, variables: &[Variable]) -> Row {
        let rows: Vec<_> = variables
            .iter()
            .map(|it| self.variable(&it.name, &it.object, it.address, it.size, it.chain.as_ref()))
            .collect();
        self.lists.add(&rows)
    }

    /// The report's own kernels are not looked at.
    pub fn page(&self, report: &Report) -> String {
        let Report { target, output, failure, comparison, .. } = report;
        let short = |names: &[String]| names.iter().map(|it| shorten(it)).collect::<Vec<_>>();
        let short_names = comparison.as_ref().map(|it| [short(&it.added), short(&it.removed)]);
        let head = serde_json::json!({ "short_names": short_names, "target": target, "output": output, "failure": failure, "comparison": comparison });
        // In JSON a `<` occurs only in strings, and without one no name can end the script element.
        let data = json(&(head, self)).replace('<', "\\u003c");
        let script =
            [include_str!("page/data.js"), include_str!("page/details.js"), include_str!("page/table.js")]
                .concat();
        format!(
            include_str!("page/page.html"),
            style = include_str!("page/style.css"),
            script = script,
            data = data
        )
    }
}
