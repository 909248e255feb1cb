//! LLVM's linker of modules.

use super::api as llvm;
use super::{Alias, Builder, Global, Module, Outcome, Value};
use hashbrown::HashMap;

/// Pairs of globals, in order: the second is to take over the uses of the first. An alias is no use in this
/// sense, and stays with the body that it has.
pub type Replacements<'module> = Vec<(Global<'module>, Global<'module>)>;

impl Module {
    /// Reads another module, lets `prepare` change it, and has LLVM's linker move it into this one.
    ///
    /// A replacement deletes the constants that hold the old global, so they are all made here, once `prepare`
    /// can hold no value any more.
    pub fn link(&mut self, bitcode: &[u8], prepare: impl FnOnce(&Self) -> Replacements) -> Outcome<()> {
        let other = Self { raw: self.context.read(bitcode)?, context: self.context.clone() };
        let replacements = prepare(&other);

        let mut aliases: HashMap<Global, Vec<Alias>> = HashMap::new();
        for alias in other.aliases() {
            if let Some(target) = first_global_in(alias.aliasee()) {
                aliases.entry(target).or_default().push(alias);
            }
        }
        for (old, new) in replacements {
            other.check_own(old.value());
            other.check_own(new.value());
            assert!(old != new);
            unsafe { llvm::ReplaceAllUsesWith(old.raw, llvm::ConstPointerCast(new.raw, old.type_of().raw)) };
            for alias in aliases.remove(&old).unwrap_or_default() {
                let restored =
                    with_first_global(alias.aliasee(), old).ok_or("an alias has an unknown form")?;
                unsafe { llvm::AliasSetAliasee(alias.raw, restored.raw) };
            }
        }
        // The target machine will set both, so a difference needs no warning.
        if !self.triple().is_empty() {
            other.set_triple(&self.triple());
            unsafe { llvm::SetModuleDataLayout(other.raw, llvm::GetModuleDataLayout(self.raw)) };
        }
        // The call deletes the other module, and prints any error.
        let has_failed = unsafe { llvm::LinkModules2(self.raw, other.raw) } != 0;
        if has_failed { Err("the modules cannot be joined".into()) } else { Ok(()) }
    }
}

/// The global to which a constant applies its casts and offsets.
fn first_global_in(constant: Value) -> Option<Global> {
    constant.as_global().or_else(|| first_global_in(constant.operands().next()?))
}

/// The same casts and offsets, applied to another global.
fn with_first_global<'module>(constant: Value<'module>, global: Global<'module>) -> Option<Value<'module>> {
    if constant.is_global() {
        return (constant.type_of() == global.type_of()).then_some(global.value());
    }
    let mut operands: Vec<_> = constant.operands().collect();
    operands[0] = with_first_global(*operands.first()?, global)?;
    Builder::with_no_place(global).rebuild(constant, &operands).filter(|rebuilt| rebuilt.is_constant_value())
}
