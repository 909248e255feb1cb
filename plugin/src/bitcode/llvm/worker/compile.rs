//! Optimises a unit, and generates its code.

use super::ffi::{Function, Module, Outcome, TargetMachine};
use super::printed::Printed;
use super::switches::{Step, Switches};
use super::{assemble, briefing, closed, debug_addresses, facts, lds_blocks, link, open_lds, retrofit, uses};
use crate::bitcode::llvm::protocol::{
    Assemble, Assembled, Attributes, Compile, Compiled, FunctionFacts, Generate, Generated, Machine,
    ObjectLinking, Optimise, Optimised, Optimiser, Promise, Source,
};
use hashbrown::HashMap;

/// Every LLVM that we support knows it.
pub const TRIAL_GPU: &str = "gfx90a";
pub const TRIAL_MODULE: &[u8] = b"define void @trial() { ret void }";
/// Infers which inputs and hidden arguments each function does without.
const ATTRIBUTOR: &str = "amdgpu-attributor";
/// Makes the kernels that call constructors and destructors. Code generation would do that first thing.
const STRUCTOR_LOWERING: &str = "amdgpu-lower-ctor-dtor";

/// What a worker keeps from one request to the next.
pub struct Compiler {
    pub switches: Switches,
    pub printed: Printed,
}

impl Compiler {
    pub fn target(&mut self, module: &Module, machine: &Machine, step: Step) -> Outcome<TargetMachine> {
        self.switches.select(machine.object_linking, step);
        TargetMachine::new(module, machine)
    }

    pub fn assemble(&mut self, request: Assemble) -> Outcome<Assembled> {
        Ok(Assembled { bitcode: load(&request.source)?.to_bitcode() })
    }

    pub fn optimise(&mut self, request: Optimise) -> Outcome<Optimised> {
        let machine = &request.optimiser.machine;
        let (mut module, target) = self.run_optimiser(load(&request.source)?, &request.optimiser)?;
        let bitcode = module.to_bitcode();
        let mut functions = facts::describe(&module);
        let symbols = uses::describe(&module);
        let is_open = machine.object_linking != ObjectLinking::Off;
        if is_open && machine.backend_level != 0 && module.functions().any(is_callable) {
            infer_own_needs(&mut module, &target, machine)?;
            note_attributes(&module, &mut functions);
        }
        Ok(Optimised { bitcode, functions, symbols })
    }

    pub fn generate(&mut self, request: Generate) -> Outcome<Generated> {
        let mut module = Module::read(request.bitcode)?;
        let target = self.target(&module, &request.machine, Step::Generate)?;
        briefing::apply(&mut module, &target, &request.briefing)?;
        let mut generated =
            self.generate_from(module, &request.machine, &request.promises, request.as_assembly)?;
        if !request.as_assembly {
            briefing::take_back_lds(&mut generated.code, &request.briefing)?;
        }
        Ok(generated)
    }

    pub fn compile(&mut self, request: Compile) -> Outcome<Compiled> {
        let module = load(&request.source)?;
        lds_blocks::tag_accesses(&module);
        let (mut module, _) = self.run_optimiser(module, &request.optimiser)?;
        let optimised_functions = facts::describe(&module);
        let symbols = uses::describe(&module);
        if request.rereads_bitcode {
            module = reread(module)?;
        }
        let generated = self.generate_from(module, &request.optimiser.machine, &[], request.as_assembly)?;
        Ok(Compiled { optimised_functions, symbols, generated })
    }

    fn run_optimiser(
        &mut self,
        mut module: Module,
        optimiser: &Optimiser,
    ) -> Outcome<(Module, TargetMachine)> {
        let target = self.target(&module, &optimiser.machine, Step::Optimise)?;
        let passes = format!("{},elim-avail-extern,globaldce", optimiser.passes);
        target.optimise(&mut module, &passes, optimiser.tuning)?;
        debug_addresses::add_aliases(&module);
        Ok((module, target))
    }

    fn generate_from(
        &mut self,
        mut module: Module,
        machine: &Machine,
        promises: &[Promise],
        as_assembly: bool,
    ) -> Outcome<Generated> {
        let target = self.target(&module, machine, Step::Generate)?;
        if module.variables().any(|array| array.is_llvms_array() && array.name().ends_with(b"tors")) {
            target.run_passes(&mut module, STRUCTOR_LOWERING)?;
        }
        facts::give_symbols(&module);
        if machine.object_linking == ObjectLinking::Off {
            let lds = lds_blocks::Layout::read(&module, &target)?;
            let mut generated = closed::emit(&mut module, &target, machine, &mut self.printed, as_assembly)?;
            lds.note(&module, &mut generated.functions);
            Ok(generated)
        } else {
            keep_promises(&module, promises);
            self.generate_open(&mut module, &target, machine, as_assembly)
        }
    }

    fn generate_open(
        &mut self,
        module: &mut Module,
        target: &TargetMachine,
        machine: &Machine,
        as_assembly: bool,
    ) -> Outcome<Generated> {
        open_lds::prepare(module, target, machine.backend_level != 0)?;
        if machine.backend_level != 0 {
            target.run_passes(module, ATTRIBUTOR)?;
        }
        let mut functions = facts::describe(module);
        facts::note_modes(module, machine, &mut functions);
        let described_lds = debug_addresses::prepare_lds(module);
        let mut code = match machine.object_linking {
            ObjectLinking::Retrofit => retrofit::emit(module, target, &mut self.printed, as_assembly)?,
            _ => target.emit(module, as_assembly)?,
        };
        if !as_assembly {
            debug_addresses::relocate_lds(&mut code, &described_lds)?;
        }
        note_attributes(module, &mut functions);
        Ok(Generated { code, functions })
    }
}

/// The unit as the optimiser is to get it.
fn load(source: &Source) -> Outcome<Module> {
    match source {
        Source::Text(unit) => {
            // LTO's input is read from bitcode, which orders the uses of globals in another way than the parser does.
            let module = reread(assemble::run(unit)?)?;
            super::use_order::restore(&module)?;
            Ok(module)
        }
        Source::Modules(modules) => link::run(modules),
    }
}

/// Writes a module as bitcode, and reads that. The order of each value's uses changes, and with it some code.
fn reread(module: Module) -> Outcome<Module> {
    // A unit with no code can be large, if it describes classes.
    if module.functions().all(|function| function.is_declaration()) {
        return Ok(module);
    }
    let bitcode = module.to_bitcode();
    drop(module);
    Module::read(&bitcode)
}

/// Finds what each function needs for itself, by telling the attributor that the callees in other
/// units need nothing. That spoils the module for any other use.
fn infer_own_needs(module: &mut Module, target: &TargetMachine, machine: &Machine) -> Outcome<()> {
    if declarations(module).next().is_some() {
        let mut trial = Module::parse(TRIAL_MODULE)?;
        TargetMachine::new(&trial, machine)?.run_passes(&mut trial, ATTRIBUTOR)?;
        for (key, value) in trial.functions().flat_map(promised_by) {
            for callee in declarations(module) {
                callee.set_attribute(&key, &value);
            }
        }
    }
    target.run_passes(module, ATTRIBUTOR)
}

/// Gives the callees in other units the attributes that were promised for them.
fn keep_promises(module: &Module, promises: &[Promise]) {
    let promises: HashMap<_, _> = promises.iter().map(|(name, attributes)| (name, attributes)).collect();
    for callee in declarations(module) {
        for (key, value) in promises.get(&callee.name()).copied().into_iter().flatten() {
            callee.set_attribute(key, value);
        }
    }
}

/// Whether other units can call it.
fn is_callable(function: Function) -> bool {
    !function.is_declaration() && !function.is_local() && !function.is_kernel()
}

fn note_attributes(module: &Module, functions: &mut [FunctionFacts]) {
    let mut by_name = HashMap::new();
    for function in module.functions().filter(|&function| is_callable(function)) {
        by_name.insert(function.name(), promised_by(function));
    }
    for function in functions {
        function.attributes = by_name.remove(&function.name);
    }
}

fn declarations(module: &Module) -> impl Iterator<Item = Function<'_>> {
    module.functions().filter(|function| function.is_declaration() && !function.is_intrinsic())
}

/// Of the AGPRs that a declaration is said to need, the attributor believes only a zero.
fn promised_by(function: Function) -> Attributes {
    function
        .string_attributes()
        .filter(|(key, value)| key.starts_with("amdgpu-no-") || key == "amdgpu-agpr-alloc" && value == "0")
        .collect()
}
