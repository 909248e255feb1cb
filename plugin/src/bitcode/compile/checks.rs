//! Compares what the plan counted on with what LLVM has made of the units. The pass takes a closed unit
//! and a promise on trust, so a fault in the planner must stop the link here.

use super::Built;
use crate::base::options::Options;
use crate::bitcode::llvm::protocol::{FunctionFacts, Promise};
use hashbrown::{HashMap, HashSet};

const REPORT_IT: &str = "please report it, with the inputs; --split=none avoids it";

/// No call through a pointer may be able to enter or leave a closed unit. Each unit comes with whether it is open.
pub fn pointers_stay_in_closed_units(
    units: &[(bool, &[FunctionFacts])],
    options: &Options,
) -> Result<(), String> {
    let mut taken_by_name = HashSet::new();
    let mut callers = Vec::new();
    for (unit, (_, functions)) in units.iter().enumerate() {
        let taken = functions.iter().filter(|function| function.is_address_taken && !function.is_local);
        taken_by_name.extend(taken.map(|function| &function.name));
        if functions.iter().any(|function| function.calls_by_pointer) {
            callers.push(unit);
        }
    }
    let closed_callers: Vec<usize> = callers.iter().copied().filter(|&unit| !units[unit].0).collect();

    for (unit, &(is_open, functions)) in units.iter().enumerate() {
        // Only open units may call each other's functions.
        let forbidden = if is_open { &closed_callers } else { &callers };
        if forbidden.iter().all(|&caller| caller == unit) {
            continue;
        }
        for function in functions.iter().filter(|function| function.is_defined && !function.is_kernel) {
            if function.is_address_taken || !function.is_local && taken_by_name.contains(&function.name) {
                let name = options.readable(&function.name);
                return Err(format!(
                    "internal error: a pointer to '{name}' crosses the border of a closed unit; {REPORT_IT}"
                ));
            }
        }
    }
    Ok(())
}

/// Each function must do without all that its callers in other units were told it does without.
pub fn promises_hold(units: &[Built], options: &Options) -> Result<(), String> {
    let functions = units.iter().flat_map(|unit| &unit.functions);
    are_kept(units.iter().flat_map(|unit| &unit.promises), functions, options)
}

fn are_kept<'a>(
    promises: impl IntoIterator<Item = &'a Promise>,
    functions: impl IntoIterator<Item = &'a FunctionFacts>,
    options: &Options,
) -> Result<(), String> {
    let mut kept = HashMap::new();
    for function in functions {
        if let Some(attributes) = &function.attributes {
            kept.insert(&function.name, attributes);
        }
    }
    for (name, promised) in promises {
        let actual = kept.get(name).map_or(&[][..], |attributes| attributes);
        if let Some((broken, _)) = promised.iter().find(|attribute| !actual.contains(attribute)) {
            let name = options.readable(name);
            return Err(format!(
                "internal error: the callers of '{name}' were promised {broken}, which it lacks; {REPORT_IT}"
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn defined(name: &str) -> FunctionFacts {
        FunctionFacts { name: name.into(), is_defined: true, ..FunctionFacts::default() }
    }

    #[test]
    fn a_pointer_may_cross_only_between_open_units() {
        let options = Options::default();
        let caller = FunctionFacts { calls_by_pointer: true, ..defined("caller") };
        let taken = FunctionFacts { is_address_taken: true, ..defined("target") };
        let declared = FunctionFacts { is_defined: false, ..taken.clone() };
        let where_defined = [vec![caller.clone()], vec![taken.clone()]];
        let where_declared = [vec![caller.clone(), declared], vec![defined("target")]];
        for [callers, targets] in [where_defined, where_declared] {
            for (caller_is_open, target_is_open) in
                [(false, false), (false, true), (true, false), (true, true)]
            {
                let units = [(caller_is_open, &callers[..]), (target_is_open, &targets[..])];
                let is_refused = pointers_stay_in_closed_units(&units, &options)
                    .is_err_and(|message| message.contains("'target'"));
                assert_eq!(is_refused, !(caller_is_open && target_is_open));
            }
        }
        assert_eq!(pointers_stay_in_closed_units(&[(false, &[caller, taken])], &options), Ok(()));
    }

    #[test]
    fn a_broken_promise_is_found() {
        let options = Options::default();
        let no_heap = vec![("amdgpu-no-heap-ptr".to_owned(), String::new())];
        let promise = (b"callee".to_vec(), no_heap.clone());
        let with = |attributes| FunctionFacts { attributes, ..defined("callee") };
        assert_eq!(are_kept([&promise], [&with(Some(no_heap))], &options), Ok(()));
        for attributes in [Some(Vec::new()), None] {
            let message = are_kept([&promise], [&with(attributes)], &options).unwrap_err();
            assert!(message.contains("'callee' were promised amdgpu-no-heap-ptr"), "{message}");
        }
    }
}
