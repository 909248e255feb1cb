//! Compares what the plan counted on with what LLVM has made of the units. The pass takes a closed unit
//! and a promise on trust, so a fault in the planner must stop the link here.

use super::Built;
use crate::base::options::Options;
use crate::bitcode::llvm::protocol::FunctionFacts;
use hashbrown::{HashMap, HashSet};

const REPORT_IT: &str = "please report it, with the inputs; --split=none avoids it";

/// No call through a pointer may be able to enter or leave a closed unit. Each unit comes with whether it is open.
pub fn pointers_stay_in_closed_units(
    units: &[(bool, &[FunctionFacts])],
    options: &Options,
) -> Result<(), String> {
    let functions =
        || units.iter().enumerate().flat_map(|(unit, (_, all))| all.iter().map(move |it| (unit, it)));
    let taken_by_name: HashSet<_> =
        functions().filter(|(_, it)| it.is_address_taken && !it.is_local).map(|(_, it)| &it.name).collect();
    let mut callers: Vec<_> =
        functions().filter(|(_, it)| it.calls_by_pointer).map(|(unit, _)| unit).collect();
    callers.dedup();
    let closed_callers: Vec<_> = callers.iter().copied().filter(|&it| !units[it].0).collect();
    for (unit, function) in functions().filter(|(_, it)| it.is_defined && !it.is_kernel) {
        let is_taken =
            function.is_address_taken || !function.is_local && taken_by_name.contains(&function.name);
        let forbidden = if units[unit].0 { &closed_callers } else { &callers };
        if is_taken && forbidden.iter().any(|&caller| caller != unit) {
            let name = options.readable(&function.name);
            return Err(format!(
                "internal error: a pointer to '{name}' crosses the border of a closed unit; {REPORT_IT}"
            ));
        }
    }
    Ok(())
}

/// Each function must do without all that its callers in other units were told it does without.
pub fn promises_hold(units: &[Built], options: &Options) -> Result<(), String> {
    let functions = units.iter().flat_map(|it| &it.functions);
    let kept: HashMap<_, _> = functions.filter_map(|it| Some((&it.name, it.attributes.as_ref()?))).collect();
    for (name, promised) in units.iter().flat_map(|it| &it.promises) {
        if let Some((broken, _)) =
            promised.iter().find(|it| !kept.get(name).is_some_and(|kept| kept.contains(it)))
        {
            let name = options.readable(name);
            return Err(format!(
                "internal error: the callers of '{name}' were promised {broken}, which it lacks; {REPORT_IT}"
            ));
        }
    }
    Ok(())
}
