//! All objects as one program: what they define and refer to, before any call graph is chosen.

use super::definitions::{Definitions, Junction};
use super::input::UnitKernel;
use super::kernels::{Kernel, Owner};
use super::objects::Objects;
use super::references::{self, References};
use super::roles::Role;
use super::summary::Function;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::Result;
use crate::base::ids::{IdVec, ObjectId};
use crate::elf::symbol::SymbolExt as _;
use crate::elf::text;
use crate::model::{KernelId, Node};
use libwild::hook::Definition;
use rayon::prelude::*;

pub struct Program<'a, 'data> {
    pub objects: &'a Objects<'a, 'data>,
    pub definitions: Definitions<'data>,
    pub references: IdVec<ObjectId, References>,
}

impl<'a, 'data> Program<'a, 'data> {
    pub fn new(objects: &'a Objects<'a, 'data>, diagnostics: &Diagnostics) -> Result<Self> {
        let definitions = Definitions::number(objects)?;
        let references = references::follow(objects, &definitions)?;
        let mut program = Self { objects, definitions, references };
        program.merge_declarations();
        program.match_foreign_entries(diagnostics);
        Ok(program)
    }

    /// Dropping it would free each object's lists on one thread.
    pub fn free(self) {
        self.references.raw.into_par_iter().zip(self.definitions.owners.raw).for_each(drop);
    }

    pub fn kernel(&self, id: KernelId) -> &Kernel {
        &self.definitions.kernels[id]
    }

    /// What its source says, if it comes from bitcode and a report is wanted.
    pub fn unit_kernel(&self, id: KernelId) -> Option<&UnitKernel> {
        let kernel = self.kernel(id);
        self.objects.unit(kernel.object)?.kernels.get(kernel.symbol(self.objects).kernel_name())
    }

    pub fn kernel_label(&self, id: KernelId) -> String {
        self.kernel(id).label(self.objects)
    }

    /// The function that a kernel starts, and its node.
    pub fn kernel_function(&self, kernel: &Kernel) -> Option<(Node, &Function)> {
        let object = kernel.code_symbol?.object;
        let function = kernel.function?;
        Some((self.definitions.node(object, function), &self.objects.summaries[object].functions[function]))
    }

    /// A function's readable name and its file. Absent for a junction.
    pub fn describe(&self, node: Node) -> Option<(String, String)> {
        self.definitions.function(node).map(|(object, function)| self.objects.describe(object, function))
    }

    /// Empty for a junction.
    pub fn name_of(&self, node: Node) -> String {
        self.describe(node).unwrap_or_default().0
    }

    /// The closed unit that a function or a junction belongs to.
    pub fn closed_unit_of(&self, node: Node) -> Option<ObjectId> {
        if self.definitions.closed_units.is_empty() {
            return None;
        }
        let object = match self.definitions.junction_at(node) {
            None => self.definitions.function(node)?.0,
            Some(Junction::WithoutFacts(object) | Junction::WithinUnit(object)) => object,
            Some(_) => return None,
        };
        self.objects.is_closed_unit(object).then_some(object)
    }

    /// The kernel that an object's metadata entry describes, if the entry belongs in the output.
    pub fn kernel_of_entry(&self, object: ObjectId, position: u32) -> Option<KernelId> {
        self.owner_of_entry(object, position).filter(|&id| self.kernel(id).entry == Some((object, position)))
    }

    fn owner_of_entry(&self, object: ObjectId, position: u32) -> Option<KernelId> {
        let objects = self.objects;
        let definitions = &self.definitions;
        match definitions.owners[object][position as usize] {
            Owner::Kernel(index) => Some(definitions.kernel_ids.id(object, index as usize)),
            Owner::Superseded => None,
            Owner::NotInThisObject => {
                let name = objects.summaries[object].metadata.entries[position as usize].symbol;
                let Definition::Object(symbol) = objects.link.lookup(name)? else { return None };
                definitions
                    .kernel_ids
                    .of(symbol.object)
                    .find(|&id| self.kernel(id).symbol(objects).symbol == symbol.index)
            }
        }
    }

    /// An LDS variable has the largest size and alignment of all its declarations.
    fn merge_declarations(&mut self) {
        for (object, found) in self.references.with_ids() {
            for &(winner, index) in &found.larger_declarations {
                if let Role::Variable(position) = self.definitions.roles.get(self.objects.link, winner) {
                    let variable = &mut self.definitions.variables
                        [self.definitions.variable_ids.id(winner.object, position)];
                    let declared = self.objects.file(object).symbol(index);
                    variable.size = variable.size.max(declared.size());
                    variable.alignment = variable.alignment.max(declared.value());
                }
            }
        }
    }

    /// A kernel with no entry in its own object gets the first that names it.
    fn match_foreign_entries(&mut self, diagnostics: &Diagnostics) {
        let mut orphans = Vec::new();
        for object in self.definitions.owners.ids() {
            for position in 0..self.definitions.owners[object].len() {
                if self.definitions.owners[object][position] != Owner::NotInThisObject {
                    continue;
                }
                if let Some(id) = self.owner_of_entry(object, position as u32) {
                    self.definitions.kernels[id].entry.get_or_insert((object, position as u32));
                } else {
                    orphans.push((object, self.objects.summaries[object].metadata.entries[position].symbol));
                }
            }
        }
        diagnostics.warn_all(self.objects.options.describe(orphans, |(object, symbol)| {
            format!(
                "{}: its metadata describes '{}', which is not a kernel descriptor; the entry is left out",
                self.objects.file_name(object),
                text(symbol)
            )
        }));
    }
}
