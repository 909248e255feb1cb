//! What the hook can read of the symbols that the command line and linker scripts name.

use super::{Definition, Link, SymbolRef};
use crate::elf::Elf64;
use crate::grouping::Group;
use crate::linker_script::Expression;
use crate::parsing::{InternalSymDefInfo, RedirectKind, SymbolPlacement};
use crate::platform::Platform;
use crate::symbol::UnversionedSymbolName;
use crate::symbol_db::{SymbolDb, SymbolId};
use crate::value_flags::{AtomicPerSymbolFlags, ValueFlags};

/// A longer chain of assignments is taken for a cycle.
const LONGEST_CHAIN: usize = 64;

impl<'link, 'data> Link<'link, 'data> {
    /// If `--defsym` or a script gives a symbol's name the address of an object's symbol plus a
    /// constant, that symbol and the constant.
    pub fn assigned(&self, symbol: SymbolRef) -> Option<(SymbolRef, i64)> {
        let (mut id, mut offset) = (self.id(symbol), 0i64);
        for _ in 0..LONGEST_CHAIN {
            let SymbolPlacement::Redirect(redirect) =
                &internal_definition(self.symbol_db, self.symbol_db.definition(id))?.placement
            else {
                return None;
            };
            let (name, addend) = symbol_and_addend(&redirect.expression)?;
            id = self.symbol_db.get_unversioned(&UnversionedSymbolName::prehashed(name))?;
            offset = offset.wrapping_add(addend);
            if let Definition::Object(target) = self.resolve(id) {
                return Some((target, offset));
            }
        }
        None
    }

    /// The definitions that `-u` and `-e` ask for, and those that an assignment mentions.
    pub fn named_by_options(&self) -> Vec<SymbolRef> {
        let mut names: Vec<&[u8]> = self.symbol_db.entry_symbol_name().into_iter().collect();
        for definition in self.symbol_db.groups.iter().flat_map(internal_definitions) {
            match &definition.placement {
                SymbolPlacement::ForceUndefined => names.push(definition.name),
                SymbolPlacement::Redirect(redirect) => redirect.expression.visit_expressions(&mut |part| {
                    if let Expression::Symbol(name) = part {
                        names.push(name);
                    }
                    true
                }),
                _ => {}
            }
        }
        let definition = |name| match self.lookup(name)? {
            Definition::Object(symbol) => Some(symbol),
            Definition::Undefined(_) | Definition::Elsewhere => None,
        };
        names.into_iter().filter_map(definition).collect()
    }
}

/// Wild decides whether an assigned symbol is absolute by where the assignment is. It depends on the
/// expression: a pointer to an address needs a dynamic relocation, and a pointer to a number must have none.
pub(super) fn mark_absolute(symbol_db: &SymbolDb<Elf64>, flags: &AtomicPerSymbolFlags) {
    for definition in symbol_db.groups.iter().flat_map(internal_definitions) {
        let SymbolPlacement::Redirect(_) = definition.placement else { continue };
        let Some(id) = definition_of(symbol_db, definition.name) else { continue };
        match is_address(symbol_db, flags, &Expression::Symbol(definition.name), LONGEST_CHAIN) {
            Some(true) => flags.get_atomic(id).remove(ValueFlags::ABSOLUTE),
            Some(false) => flags.get_atomic(id).or_assign(ValueFlags::ABSOLUTE),
            None => {}
        }
    }
}

fn definition_of<P: Platform>(symbol_db: &SymbolDb<P>, name: &[u8]) -> Option<SymbolId> {
    Some(symbol_db.definition(symbol_db.get_unversioned(&UnversionedSymbolName::prehashed(name))?))
}

/// Whether an expression's value moves with the image. `None` if it has other parts than symbols and numbers.
fn is_address(
    symbol_db: &SymbolDb<Elf64>,
    flags: &AtomicPerSymbolFlags,
    expression: &Expression,
    depth_left: usize,
) -> Option<bool> {
    let of = |part: &Expression| is_address(symbol_db, flags, part, depth_left.checked_sub(1)?);
    match expression {
        Expression::Number(_) => Some(false),
        Expression::Add(left, right) => Some(of(left)? | of(right)?),
        Expression::Subtract(left, right) => Some(of(left)? & !of(right)?),
        Expression::Symbol(name) => {
            let id = definition_of(symbol_db, name)?;
            match internal_definition(symbol_db, id).map(|it| &it.placement) {
                Some(SymbolPlacement::Redirect(redirect)) => of(&redirect.expression),
                _ => Some(!flags.get_atomic(id).get().is_absolute()),
            }
        }
        _ => None,
    }
}

/// How often the assignments have to be evaluated. One can use another that comes later, and then needs a
/// further round.
pub(crate) fn assignment_rounds<P: Platform>(symbol_db: &SymbolDb<P>) -> usize {
    let mut rounds = 1;
    for definition in symbol_db.groups.iter().flat_map(internal_definitions) {
        let SymbolPlacement::Redirect(redirect) = &definition.placement else { continue };
        let own = definition_of(symbol_db, definition.name);
        redirect.expression.visit_expressions(&mut |part| {
            if let Expression::Symbol(name) = part
                && let Some(used) = definition_of(symbol_db, name)
            {
                rounds += usize::from(Some(used) > own && internal_definition(symbol_db, used).is_some());
            }
            true
        });
    }
    rounds.min(LONGEST_CHAIN)
}

/// Whether a definition comes from `--defsym` or from an assignment in a script. `PROVIDE` doesn't count.
#[inline]
pub(crate) fn is_assignment<P: Platform>(symbol_db: &SymbolDb<P>, id: SymbolId) -> bool {
    let placement = internal_definition(symbol_db, id).map(|it| &it.placement);
    matches!(placement, Some(SymbolPlacement::Redirect(redirect)) if redirect.kind != RedirectKind::Provide)
}

fn internal_definition<'a, 'data, P: Platform>(
    symbol_db: &'a SymbolDb<'data, P>,
    id: SymbolId,
) -> Option<&'a InternalSymDefInfo<'data, P>> {
    let file = symbol_db.file_id_for_symbol(id);
    match symbol_db.groups.get(file.group())? {
        Group::Prelude(prelude) => Some(prelude.symbol_def(id)),
        Group::LinkerScripts(scripts) => {
            let script = &scripts[file.file()];
            script.parsed.symbol_defs.get(script.symbol_id_range.id_to_offset(id))
        }
        _ => None,
    }
}

fn internal_definitions<'a, 'data, P: Platform>(
    group: &'a Group<'data, P>,
) -> Vec<&'a InternalSymDefInfo<'data, P>> {
    match group {
        Group::Prelude(prelude) => prelude.symbol_definitions.iter().collect(),
        Group::LinkerScripts(scripts) => scripts.iter().flat_map(|it| &it.parsed.symbol_defs).collect(),
        _ => Vec::new(),
    }
}

fn symbol_and_addend<'data>(expression: &Expression<'data>) -> Option<(&'data [u8], i64)> {
    let plus = |base: &Expression<'data>, number: u64| {
        symbol_and_addend(base).map(|(name, addend)| (name, addend.wrapping_add_unsigned(number)))
    };
    match expression {
        Expression::Symbol(name) => Some((name, 0)),
        Expression::Add(left, right) => match (&**left, &**right) {
            (base, Expression::Number(number)) | (Expression::Number(number), base) => plus(base, *number),
            _ => None,
        },
        Expression::Subtract(base, right) => match **right {
            Expression::Number(number) => plus(base, number.wrapping_neg()),
            _ => None,
        },
        _ => None,
    }
}
