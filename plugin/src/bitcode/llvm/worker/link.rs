//! Joins the link's modules with LLVM's own linker, as the first half of ld.lld's LTO does.
//!
//! Each module is first left with only the definitions that prevail, so that LLVM has no choices to make.
//! Once all are joined, each definition that nothing outside needs becomes internal.

use super::ffi::{Global, Module, Outcome, Replacements, linkage};
use crate::bitcode::llvm::protocol::{LinkedModules, Resolved, Scope};
use crate::bitcode::program::summary::{Keep, Visibility};
use hashbrown::HashMap;

/// By name, for the prevailing definitions.
type Scopes = HashMap<Vec<u8>, Scope>;

pub fn run(source: &LinkedModules) -> Outcome<Module> {
    let mut program = Module::empty();
    // Files for ThinLTO and for full LTO differ in this flag, which only says how they were written.
    program.override_flag("EnableSplitLTOUnit", 1);
    let mut scopes = Scopes::new();
    for input in &source.modules {
        program.link(input.bitcode, |module| prepare(module, &input.symbols, &mut scopes))?;
    }
    for global in program.symbols().into_iter().filter(|global| !global.is_declaration()) {
        // Only the final pass can number an open unit's barriers.
        if source.is_open && global.is_named_barrier() && global.is_local() {
            set_scope(global, Scope::Hidden);
        } else if let Some(&scope) = scopes.get(&global.name()).filter(|_| !global.is_local()) {
            let is_open_barrier = source.is_open && global.is_named_barrier();
            set_scope(
                global,
                if is_open_barrier && scope == Scope::Internal { Scope::Hidden } else { scope },
            );
        }
    }
    for (key, value) in &source.abi_flags {
        if program.flag(key).is_none() {
            program.add_flag(key, *value);
        }
    }
    program.verify()?;
    Ok(program)
}

/// `resolutions` is in the order of the module's symbols. Any beyond those are for its assembly.
fn prepare<'module>(
    module: &'module Module,
    resolutions: &[Resolved],
    scopes: &mut Scopes,
) -> Replacements<'module> {
    let mut kept = Vec::new();
    // The symbols whose uses mean something else, each with the name of that.
    let mut redirected = Vec::new();
    for (global, resolved) in module.symbols().into_iter().zip(resolutions) {
        // Groups have done their work, in the resolution.
        global.leave_comdat();
        match resolved {
            Resolved::Local { new_name, is_kept } => {
                if !global.is_local() {
                    global.set_linkage(linkage::INTERNAL);
                }
                if let Some(name) = new_name {
                    global.set_name(name);
                }
                kept.extend(is_kept.then_some(global));
            }
            Resolved::Prevailing { scope, used_as, common_alignment } => {
                if let (Some(alignment), Some(variable)) = (common_alignment, global.as_variable()) {
                    variable.set_alignment(*alignment);
                }
                // LLVM's linker would drop it if no module so far uses it.
                global.make_link_once_weak();
                scopes.insert(global.name(), *scope);
                if let Some(name) = used_as {
                    redirected.push((global, name.clone()));
                }
            }
            Resolved::Elsewhere { used_as: None } if global.is_declaration() => {}
            Resolved::Elsewhere { used_as } => {
                let name = used_as.clone().unwrap_or_else(|| global.name());
                redirected.push((global, name));
                global.set_name(b"");
            }
        }
    }
    module.mark_used(Keep::Compiler, &kept);
    redirect(module, redirected)
}

/// `--wrap` moves uses both to a symbol and away from it, so all uses first go to new declarations. Each of those
/// then takes its name, or passes its uses on to the global that has that name already.
fn redirect<'module>(
    module: &'module Module,
    redirected: Vec<(Global<'module>, Vec<u8>)>,
) -> Replacements<'module> {
    let mut by_name: HashMap<_, _> = module.globals().map(|global| (global.name(), global)).collect();
    let mut replacements = Replacements::new();
    let mut passed_on = Replacements::new();
    for (global, name) in redirected {
        let declaration = module.declare_like(global);
        if global.linkage() == linkage::EXTERNAL_WEAK {
            declaration.set_linkage(linkage::EXTERNAL_WEAK);
        }
        // LLVM's linker leaves a definition that has lost behind, unless an alias needs it.
        if global.name().is_empty() && !global.is_declaration() {
            global.set_linkage(linkage::INTERNAL);
        }
        replacements.push((global, declaration));
        match by_name.get(&name) {
            Some(&owner) if !owner.is_local() => passed_on.push((declaration, owner)),
            Some(&local) => {
                // It gives way, and LLVM adds a number to its name.
                local.set_name(b"");
                declaration.set_name(&name);
                local.set_name(&name);
                by_name.insert(name, declaration);
            }
            None => {
                declaration.set_name(&name);
                by_name.insert(name, declaration);
            }
        }
    }
    replacements.extend(passed_on);
    replacements
}

fn set_scope(global: Global, scope: Scope) {
    match scope {
        Scope::Internal => global.set_linkage(linkage::INTERNAL),
        Scope::Hidden => {
            global.set_linkage(linkage::EXTERNAL);
            global.set_visibility(Visibility::Hidden);
        }
        // An object can have a strong definition too, if both are in groups.
        Scope::Original { is_in_comdat: true } if global.linkage() == linkage::EXTERNAL => {
            global.put_in_own_comdat()
        }
        Scope::Original { .. } => {}
    }
}
