//! Hashes each definition by its contents, so that an edit changes only the hashes of what it touches.
//!
//! LLVM numbers types, attribute groups and metadata through the whole module, so the numbers mean nothing.
//! A fragment's hash therefore takes in the hashes of the fragments that it names. Debug information has
//! cycles, such as a class and its members: each is hashed as a whole, walking from the member whose own
//! text has the lowest hash. That takes time linear in the module.
//!
//! Two distinct nodes can have the same contents, as alias scopes do, and then it matters which of them an
//! instruction names. So a definition's hash also covers the order in which it comes back to nodes.

use super::{FragmentIndex, FragmentKind, Hole, ModuleText};
use crate::base::ids::{Id, IdVec, ids};
use crate::bitcode::program::summary::{Digest, Kind, Linkage, ModuleSummary, digest};
use crate::model::graph::Components;
use crate::model::rows::Rows;
use blake3::Hasher;
use bstr::ByteSlice as _;
use hashbrown::HashMap;

ids! {
    struct FragmentId;
}

pub fn fill_in(module: &mut ModuleText, summary: &mut ModuleSummary) {
    hash_fragments(module, summary);
    forget_local_types(module);
    let hash_of = |fragment: FragmentIndex| module.fragments[fragment as usize].hash;

    let mut private_names = HashMap::<Digest, u32>::new();
    for (symbol, texts) in summary.symbols.iter_mut().zip(&module.symbols) {
        symbol.declaration_hash = texts.declaration.map(hash_of).unwrap_or_default();
        let Some(body) = &mut symbol.body else { continue };
        let mut hasher = Hasher::new();
        if let Some(definition) = texts.definition {
            hasher.update(&hash_of(definition)).update(&order_of_visits(module, definition));
        } else if symbol.kind == Kind::DebugInfo {
            for unit in &module.compile_units {
                let ownerless =
                    unit.variables.iter().filter(|(_, owner)| owner.is_none()).map(|(node, _)| *node);
                for node in
                    [unit.node].into_iter().chain(unit.lists.iter().map(|(_, tuple)| *tuple)).chain(ownerless)
                {
                    hasher.update(&hash_of(node));
                }
            }
            body.size = module.fragments.len() as u64;
        }
        body.hash = digest(&hasher);
        // The number in a name such as `.str.7` changes with edits elsewhere in the file.
        if symbol.name.is_empty() || symbol.linkage == Linkage::Private && symbol.kind != Kind::Lds {
            let namesakes = private_names.entry(body.hash).or_default();
            *namesakes += 1;
            symbol.name = format!("anon.{:016x}.{namesakes}", u128::from_be_bytes(body.hash) >> 64).into();
        }
    }

    let mut context = Hasher::new();
    context.update(module.target_lines.as_bytes()).update(&module.assembly);
    for flag in &module.flags {
        context.update(&hash_of(flag.node));
    }
    for (name, operands) in &module.named_metadata {
        context.update(name.as_bytes());
        operands.iter().for_each(|&operand| _ = context.update(&hash_of(operand)));
    }
    // A variable's debug information does not say which compile unit lists it.
    for unit in &module.compile_units {
        context.update(&hash_of(unit.node));
    }
    summary.context_hash = digest(&context);
}

fn hash_fragments(module: &mut ModuleText, summary: &ModuleSummary) {
    let mut children = Rows::<FragmentId, FragmentId>::default();
    let mut hashes = IdVec::<FragmentId, Digest>::default();
    let mut buffer = Vec::new();
    for fragment in 0..module.fragments.len() as FragmentIndex {
        children.push(module.children(fragment).map(|it| FragmentId::new(it as usize)));
        hashes.push(own_hash(module, summary, fragment, &mut buffer));
    }

    // Until its component has been done, a fragment's entry in `hashes` covers only its own text.
    let components = Components::find(&children, hashes.ids());
    let mut positions = IdVec::<FragmentId, Option<u32>>::filled(hashes.len(), None);
    for (component, members) in components.members.iter() {
        let first = *members.iter().min_by_key(|&&it| (hashes[it], it)).expect("a component has a member");
        let (mut order, mut next) = (vec![first], 0);
        positions[first] = Some(0);
        buffer.clear();
        while let Some(&member) = order.get(next) {
            next += 1;
            buffer.extend(hashes[member]);
            for &child in children.row(member) {
                if components.of(child) != component {
                    buffer.extend(hashes[child]);
                    continue;
                }
                let position = *positions[child].get_or_insert_with(|| {
                    order.push(child);
                    order.len() as u32 - 1
                });
                buffer.extend(u128::from(position).to_le_bytes());
            }
        }
        let whole = u128::from_le_bytes(digest(Hasher::new().update(&buffer)));
        for (position, member) in (0..).zip(order) {
            hashes[member] = whole.wrapping_add(position).to_le_bytes();
        }
    }
    for (fragment, hash) in module.fragments.iter_mut().zip(hashes.raw) {
        fragment.hash = hash;
    }
}

fn own_hash(
    module: &ModuleText,
    summary: &ModuleSummary,
    fragment: FragmentIndex,
    buffer: &mut Vec<u8>,
) -> Digest {
    buffer.clear();
    for (text, hole) in module.pieces(fragment) {
        buffer.extend_from_slice(text);
        // Printed text has none of these bytes.
        match hole {
            None => {}
            Some(Hole::OwnName) => buffer.push(1),
            Some(Hole::Fragment(_)) => buffer.push(2),
            Some(Hole::Cuid) => buffer.push(3),
            Some(Hole::Checksum(file)) => buffer.extend([4].into_iter().chain(file.to_le_bytes())),
            Some(Hole::Reference { position, .. }) => {
                buffer.extend([5].into_iter().chain(position.to_le_bytes()))
            }
            Some(Hole::Mention(symbol)) => {
                let symbol = &summary.symbols[symbol as usize];
                buffer.push(6);
                match &summary.cuid {
                    _ if symbol.linkage == Linkage::Private => {}
                    Some(cuid) => buffer.extend(symbol.name.replace(cuid, [3])),
                    None => buffer.extend(&symbol.name),
                }
            }
        }
    }
    digest(Hasher::new().update(buffer))
}

/// For each metadata node that a definition names, directly or not: how many others it met before that one.
/// Types are left out, since there are many, and sharing one changes nothing.
fn order_of_visits(module: &ModuleText, definition: FragmentIndex) -> Vec<u8> {
    let (mut numbers, mut visits, mut pending) = (HashMap::new(), Vec::new(), vec![definition]);
    while let Some(fragment) = pending.pop() {
        for child in module.children(fragment) {
            if module.fragments[child as usize].kind != FragmentKind::Metadata
                || module.class(child).ends_with(b"Type")
            {
                continue;
            }
            let count = numbers.len() as u32;
            let number = *numbers.entry(child).or_insert(count);
            visits.extend(number.to_le_bytes());
            if number == count {
                pending.push(child);
            }
        }
    }
    visits
}

/// A type that is declared inside a function belongs to its own file's copy of that function.
fn forget_local_types(module: &mut ModuleText) {
    for fragment in 0..module.fragments.len() as FragmentIndex {
        if module.fragments[fragment as usize].odr_name.is_none() {
            continue;
        }
        let scopes = std::iter::successors(Some(fragment), |&it| module.field(it, b"scope: "));
        let is_function = |scope| {
            [&b"DISubprogram"[..], b"DILexicalBlock"].iter().any(|it| module.class(scope).starts_with(it))
        };
        if scopes.take(module.fragments.len()).any(is_function) {
            module.fragments[fragment as usize].odr_name = None;
        }
    }
}
