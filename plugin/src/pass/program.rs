//! All objects as one program: its call graph, what each function needs, and its kernels.

use super::directory::Directory;
use super::functions::Function;
use super::inputs::Inputs;
use super::kernels::{Kernel, Owner};
use super::phase;
use super::references::References;
use crate::elf::metadata::Entry;
use crate::elf::symbol::SymbolExt as _;
use crate::elf::text;
use crate::model::graph::Components;
use crate::model::needs::{self, Needs, Traits};
use crate::model::rows::Rows;
use crate::model::{NONE, Node};
use libwild::hook::{Definition, SymbolRef};

pub type KernelId = u32;

pub struct Program<'a, 'data> {
    pub inputs: &'a Inputs<'a, 'data>,
    pub directory: Directory<'data>,
    /// By object.
    pub references: Vec<References>,
    pub callees: Rows,
    pub components: Components,
    /// By node.
    pub own_needs: Vec<Needs>,
    /// By component.
    pub total_needs: Vec<Needs>,
    /// By kernel: its function, unless it was compiled whole-program.
    pub roots: Vec<Option<Node>>,
    /// By node: a kernel that starts there, or `NONE`.
    kernel_at: Vec<KernelId>,
    /// By kernel: its object, and the object and position of its metadata entry.
    places: Vec<(u32, Option<(u32, u32)>)>,
}

impl<'a, 'data> Program<'a, 'data> {
    pub fn build(
        inputs: &'a Inputs<'a, 'data>,
        mut directory: Directory<'data>,
        references: Vec<References>,
        warnings: &mut Vec<String>,
    ) -> Self {
        phase!("Propagate resources (serial)");
        merge_declarations(inputs, &mut directory, &references);
        let callees = Rows::from_pairs(
            directory.node_count(),
            references.iter().flat_map(|it| it.calls.iter().copied()),
        );
        let mut own_needs = Vec::with_capacity(directory.node_count());
        directory
            .functions
            .iter()
            .for_each(|it| own_needs.extend(it.list.iter().map(|function| function.needs)));
        own_needs.resize(directory.node_count(), Needs::default());
        let roots = references.iter().flat_map(|it| &it.roots);
        for (root, from_descriptor) in roots.clone().flatten() {
            let traits = &mut own_needs[*root as usize].traits;
            for choice in [Traits::WAVE32 | Traits::WAVE64, Traits::FULL_SIMD_MODE | Traits::CU_MODE] {
                if !traits.intersects(choice) {
                    *traits |= *from_descriptor & choice;
                }
            }
        }
        let roots: Vec<_> = roots.map(|root| root.map(|(node, _)| node)).collect();
        let components = Components::find(&callees, roots.iter().flatten().copied());
        let total_needs = needs::propagate(&own_needs, &callees, &components);
        let mut kernel_at = vec![NONE; directory.node_count()];
        for (kernel, root) in (0..).zip(&roots) {
            root.inspect(|&root| kernel_at[root as usize] = kernel);
        }
        let places = match_entries(inputs, &directory, warnings);
        Self {
            inputs,
            directory,
            references,
            callees,
            components,
            own_needs,
            total_needs,
            roots,
            kernel_at,
            places,
        }
    }

    pub fn kernel_ids(&self) -> std::ops::Range<KernelId> {
        0..self.roots.len() as KernelId
    }

    pub fn kernel(&self, id: KernelId) -> &Kernel<'data> {
        let object = self.places[id as usize].0 as usize;
        &self.directory.kernels[object].list[(id - self.directory.first_kernel[object]) as usize]
    }

    pub fn entry(&self, id: KernelId) -> Option<&Entry<'data>> {
        let (object, position) = self.places[id as usize].1?;
        Some(&self.directory.kernels[object as usize].metadata.entries[position as usize])
    }

    /// The kernel that an object's metadata entry describes, if the entry belongs in the output.
    pub fn kernel_of_entry(&self, object: u32, position: u32) -> Option<KernelId> {
        let id = owner_of_entry(self.inputs, &self.directory, object, position)?;
        (self.places[id as usize].1 == Some((object, position))).then_some(id)
    }

    pub fn kernel_starting_at(&self, node: Node) -> Option<KernelId> {
        Some(self.kernel_at[node as usize]).filter(|&kernel| kernel != NONE)
    }

    pub fn total(&self, node: Node) -> &Needs {
        &self.total_needs[self.components.of(node) as usize]
    }

    /// A kernel and its file, for messages.
    pub fn kernel_label(&self, id: KernelId) -> String {
        let kernel = self.kernel(id);
        format!(
            "kernel '{}' ({})",
            self.inputs.options.readable(kernel.name),
            self.inputs.file_name(kernel.descriptor_symbol.object)
        )
    }

    pub fn function_name(&self, object: u32, function: &Function) -> String {
        match function.symbol {
            NONE => format!(
                "{}+{:#x}",
                text(self.inputs.file(object).section_name(function.address.section)),
                function.address.offset
            ),
            index => self.inputs.readable(SymbolRef { object, index }),
        }
    }
}

/// An LDS variable has the largest size and alignment of all its declarations.
fn merge_declarations(inputs: &Inputs, directory: &mut Directory, references: &[References]) {
    for (file, found) in inputs.files.iter().zip(references) {
        for &(winner, index) in &found.declarations {
            if let Some(id) = directory.variable(inputs.link, winner) {
                let (variable, declared) =
                    (&mut directory.variables[id as usize], &file.symbols[index as usize]);
                variable.size = variable.size.max(declared.size());
                variable.alignment = variable.alignment.max(declared.value());
            }
        }
    }
}

fn owner_of_entry(inputs: &Inputs, directory: &Directory, object: u32, position: u32) -> Option<KernelId> {
    let kernels = &directory.kernels[object as usize];
    match kernels.owners[position as usize] {
        Owner::Kernel(index) => Some(directory.first_kernel[object as usize] + index),
        Owner::Superseded => None,
        Owner::NotInThisObject => {
            let Definition::Object(symbol) =
                inputs.link.lookup(kernels.metadata.entries[position as usize].symbol)?
            else {
                return None;
            };
            let index = directory.kernels[symbol.object as usize]
                .list
                .iter()
                .position(|it| it.descriptor_symbol == symbol)?;
            Some(directory.first_kernel[symbol.object as usize] + index as u32)
        }
    }
}

/// Gives each kernel the entry from its own object, or else the first that names it.
fn match_entries(
    inputs: &Inputs,
    directory: &Directory,
    warnings: &mut Vec<String>,
) -> Vec<(u32, Option<(u32, u32)>)> {
    let mut places = Vec::with_capacity(directory.first_kernel[directory.kernels.len()] as usize);
    for (object, kernels) in (0..).zip(&directory.kernels) {
        places.resize(places.len() + kernels.list.len(), (object, None));
    }
    let mut orphans = Vec::new();
    for (object, kernels) in (0..).zip(&directory.kernels) {
        for (position, owner) in (0..).zip(&kernels.owners).filter(|(_, owner)| **owner != Owner::Superseded)
        {
            let Some(id) = owner_of_entry(inputs, directory, object, position) else {
                orphans.push((object, kernels.metadata.entries[position as usize].symbol));
                continue;
            };
            let entry = &mut places[id as usize].1;
            if entry.is_none() || *owner != Owner::NotInThisObject {
                *entry = Some((object, position));
            }
        }
    }
    warnings.extend(inputs.options.describe(orphans, |(object, symbol)| {
        format!(
            "{}: its metadata describes '{}', which is not a kernel descriptor; the entry is left out",
            inputs.file_name(object),
            text(symbol)
        )
    }));
    places
}
