//! Optimises a unit, and generates its code.

use super::module::{Context, Module, Outcome, TargetMachine};
use super::value::Value;
use crate::bitcode::llvm::protocol::{Attributes, FunctionFacts, Machine, Promise};
use crate::elf::file::ObjectFile;
use hashbrown::HashMap;

/// Infers which inputs and hidden arguments each function does without.
const ATTRIBUTOR: &str = "amdgpu-attributor";

pub fn has_object_linking(context: &Context) -> Outcome<bool> {
    let module = context.trial_module();
    let machine =
        Machine { gpu: super::TRIAL_GPU.into(), features: String::new(), backend_level: 0, is_open: true };
    let object = TargetMachine::new(&module, &machine)?.emit(&module, false)?;
    Ok(!ObjectFile::parse(&object)?.record_sections.is_empty())
}

pub fn optimise(
    context: &Context,
    bitcode: &[u8],
    machine: &Machine,
    passes: &str,
    vectorises: bool,
) -> Outcome<(Vec<u8>, Vec<FunctionFacts>)> {
    let module = context.read(bitcode)?;
    let target = TargetMachine::new(&module, machine)?;
    target.run_passes(&module, &format!("{passes},elim-avail-extern,globaldce"), vectorises)?;
    let optimised = module.to_bitcode();
    let is_inferred = machine.is_open && machine.backend_level != 0;
    Ok((optimised, if is_inferred { infer_facts(context, &module, &target, machine)? } else { Vec::new() }))
}

pub fn generate(
    context: &Context,
    bitcode: &[u8],
    machine: &Machine,
    promises: &[Promise],
    as_assembly: bool,
) -> Outcome<Vec<u8>> {
    let module = context.read(bitcode)?;
    let target = TargetMachine::new(&module, machine)?;
    if !promises.is_empty() {
        let promises: HashMap<_, _> = promises.iter().map(|(name, attributes)| (name, attributes)).collect();
        for callee in declarations(&module) {
            for (key, value) in promises.get(&callee.name()).copied().into_iter().flatten() {
                module.set_attribute(callee, key, value);
            }
        }
        target.run_passes(&module, ATTRIBUTOR, false)?;
    }
    target.emit(&module, as_assembly)
}

/// Finds what each function needs for itself, by telling the attributor that the callees in other
/// units need nothing. That spoils the module for any other use.
fn infer_facts(
    context: &Context,
    module: &Module,
    target: &TargetMachine,
    machine: &Machine,
) -> Outcome<Vec<FunctionFacts>> {
    // The calls are read first, since the attributor can turn an indirect one into direct ones.
    let functions: Vec<_> = module.functions().filter(|it| !is_intrinsic(*it)).collect();
    let positions: HashMap<_, _> = functions.iter().copied().zip(0..).collect();
    let describe = |function: &Value| {
        let callees = function.instructions().filter_map(|it| it.callee()?.base());
        let mut callees: Vec<u32> =
            callees.filter_map(|(callee, _)| positions.get(&callee).copied()).collect();
        callees.sort_unstable();
        callees.dedup();
        FunctionFacts { name: (!function.is_local()).then(|| function.name()), attributes: None, callees }
    };
    let mut facts: Vec<_> = functions.iter().map(describe).collect();
    let is_callable = |it: &Value| !it.is_declaration() && !it.is_local() && !it.is_kernel();
    if !functions.iter().any(is_callable) {
        return Ok(facts);
    }

    if declarations(module).next().is_some() {
        let trial = context.trial_module();
        TargetMachine::new(&trial, machine)?.run_passes(&trial, ATTRIBUTOR, false)?;
        for (key, value) in trial.functions().flat_map(promised_by) {
            declarations(module).for_each(|callee| module.set_attribute(callee, &key, &value));
        }
    }
    target.run_passes(module, ATTRIBUTOR, false)?;
    let inferred: HashMap<_, _> =
        module.functions().filter(is_callable).map(|it| (it.name(), promised_by(it))).collect();
    for fact in &mut facts {
        fact.attributes = fact.name.as_ref().and_then(|name| inferred.get(name).cloned());
    }
    Ok(facts)
}

fn is_intrinsic(function: Value) -> bool {
    function.name().starts_with(b"llvm.")
}

fn declarations<'context>(module: &Module<'context>) -> impl Iterator<Item = Value<'context>> {
    module.functions().filter(|it| it.is_declaration() && !is_intrinsic(*it))
}

fn promised_by(function: Value) -> Attributes {
    function
        .string_attributes()
        .filter(|(key, _)| key.starts_with("amdgpu-no-") || key == "amdgpu-agpr-alloc")
        .collect()
}
