//! Optimises a unit, and generates its code.

use super::frames::Frames;
use super::module::{Context, Module, Outcome, TargetMachine};
use super::printed::Printed;
use super::switches::{Step, Switches};
use super::value::{Value, linkage};
use super::{facts, lds_blocks, registers, retrofit};
use crate::bitcode::llvm::protocol::{Attributes, FunctionFacts, Machine, ObjectLinking, Promise};
use crate::bitcode::program::summary::Visibility;
use crate::elf::file::ObjectFile;
use hashbrown::HashMap;

/// Every LLVM that we support knows it.
pub const TRIAL_GPU: &str = "gfx90a";
pub const TRIAL_MODULE: &[u8] = b"define void @trial() { ret void }";
/// Infers which inputs and hidden arguments each function does without.
const ATTRIBUTOR: &str = "amdgpu-attributor";
/// Makes the kernels that call constructors and destructors. Code generation would do that first thing.
const STRUCTOR_LOWERING: &str = "amdgpu-lower-ctor-dtor";

pub struct Compiler<'a> {
    pub context: &'a Context,
    pub switches: &'a mut Switches,
    pub printed: &'a mut Printed,
}

impl Compiler<'_> {
    pub fn target(&mut self, module: &Module, machine: &Machine, step: Step) -> Outcome<TargetMachine> {
        self.switches.select(machine.object_linking, step);
        TargetMachine::new(module, machine)
    }

    pub fn optimise(
        &mut self,
        bitcode: &[u8],
        machine: &Machine,
        passes: &str,
        vectorises: bool,
    ) -> Outcome<(Vec<u8>, Vec<FunctionFacts>)> {
        let module = self.context.read(bitcode)?;
        let target = self.target(&module, machine, Step::Optimise)?;
        target.run_passes(&module, &format!("{passes},elim-avail-extern,globaldce"), vectorises)?;
        let (optimised, mut functions) = (module.to_bitcode(), facts::describe(&module));
        if machine.object_linking != ObjectLinking::Off
            && machine.backend_level != 0
            && module.functions().any(is_callable)
        {
            self.infer_own_needs(&module, &target, machine)?;
            note_attributes(&module, &mut functions);
        }
        Ok((optimised, functions))
    }

    /// Finds what each function needs for itself, by telling the attributor that the callees in other
    /// units need nothing. That spoils the module for any other use.
    fn infer_own_needs(&mut self, module: &Module, target: &TargetMachine, machine: &Machine) -> Outcome<()> {
        if declarations(module).next().is_some() {
            let trial = self.context.parse(TRIAL_MODULE)?;
            TargetMachine::new(&trial, machine)?.run_passes(&trial, ATTRIBUTOR, false)?;
            for (key, value) in trial.functions().flat_map(promised_by) {
                declarations(module).for_each(|callee| module.set_attribute(callee, &key, &value));
            }
        }
        target.run_passes(module, ATTRIBUTOR, false)
    }

    pub fn generate(
        &mut self,
        bitcode: &[u8],
        machine: &Machine,
        promises: &[Promise],
        as_assembly: bool,
    ) -> Outcome<(Vec<u8>, Vec<FunctionFacts>)> {
        let module = self.context.read(bitcode)?;
        let target = self.target(&module, machine, Step::Generate)?;
        if module.variables().any(|it| it.is_llvms_array() && it.name().ends_with(b"tors")) {
            target.run_passes(&module, STRUCTOR_LOWERING, false)?;
        }
        if machine.object_linking == ObjectLinking::Off {
            return self.generate_closed(&module, &target, machine, as_assembly);
        }

        // The optimiser has had the LDS that no other unit uses to itself, and may have split it up.
        for variable in module.variables().filter(|it| it.is_lds() && it.is_local()) {
            variable.set_linkage(linkage::EXTERNAL);
            variable.set_visibility(Visibility::Hidden);
        }
        let promises: HashMap<_, _> = promises.iter().map(|(name, attributes)| (name, attributes)).collect();
        for callee in declarations(&module) {
            for (key, value) in promises.get(&callee.name()).copied().into_iter().flatten() {
                module.set_attribute(callee, key, value);
            }
        }
        if machine.backend_level != 0 {
            target.run_passes(&module, ATTRIBUTOR, false)?;
        }
        let mut functions = facts::describe(&module);
        let code = match machine.object_linking {
            ObjectLinking::Retrofit => retrofit::emit(&module, &target, self.printed, as_assembly)?,
            _ => target.emit(&module, as_assembly)?,
        };
        note_attributes(&module, &mut functions);
        Ok((code, functions))
    }

    fn generate_closed(
        &mut self,
        module: &Module,
        target: &TargetMachine,
        machine: &Machine,
        as_assembly: bool,
    ) -> Outcome<(Vec<u8>, Vec<FunctionFacts>)> {
        let mut functions = facts::describe(module);
        // Without calls, a kernel's own figures say it all.
        let has_calls = functions.iter().any(|it| !it.callees.is_empty() || it.calls_by_pointer);
        let mut frames = has_calls.then(|| Frames::ask(module));
        let code = target.emit(module, as_assembly);
        frames.iter_mut().for_each(|it| it.read(self.printed));
        let code = code?;
        lds_blocks::note_fields(module, &mut functions);
        if let Some(frames) = frames.filter(|_| !as_assembly) {
            for function in &mut functions {
                let frame = frames.of(&function.name);
                (function.frame_bytes, function.frame_padding) = (frame.bytes, frame.most_padding);
            }
            registers::count(module, machine, &ObjectFile::parse(&code)?, &mut functions);
        }
        Ok((code, functions))
    }
}

/// Whether other units can call it.
fn is_callable(function: Value) -> bool {
    !function.is_declaration() && !function.is_local() && !function.is_kernel()
}

fn note_attributes(module: &Module, functions: &mut [FunctionFacts]) {
    let mut found: HashMap<_, _> =
        module.functions().filter(|it| is_callable(*it)).map(|it| (it.name(), promised_by(it))).collect();
    for function in functions {
        function.attributes = found.remove(&function.name);
    }
}

fn declarations<'context>(module: &Module<'context>) -> impl Iterator<Item = Value<'context>> {
    module.functions().filter(|it| it.is_declaration() && !it.is_intrinsic())
}

fn promised_by(function: Value) -> Attributes {
    function
        .string_attributes()
        .filter(|(key, _)| key.starts_with("amdgpu-no-") || key == "amdgpu-agpr-alloc")
        .collect()
}
