//! Placeholders for the parts of a target region's name that change although its code does not.
//!
//! A kernel is `__omp_offloading_DEVICE_INODE_FUNCTION_lLINE`, and its environments and outlined functions
//! are named after it. Saving the file by a rename, or adding a line above, changes all those names. So a unit
//! is compiled with a placeholder for each of the three numbers, which counts only through that unit, and every
//! link writes the real ones back, as it does for a `cuid`.

use crate::base::names::Region;
use crate::bitcode::plan::unit::Unit;
use crate::bitcode::program::graph::{Graph, NodeId, stable_hash};
use crate::bitcode::program::placeholders::{self, CUID_DIGITS};
use crate::bitcode::program::recipe::Role;
use crate::bitcode::program::summary::{Kind, Symbol, Visibility};
use crate::elf::rename;
use bstr::ByteSlice as _;
use hashbrown::HashMap;
use std::ops::Range;

const REGION_PREFIX: &str = "__omp_offloading_";
/// The device has a pointer to each variable that stays on the host. That of a `static` has the inode before this.
const POINTER_SUFFIX: &[u8] = b"_decl_tgt_ref_ptr";

/// The numbers in the names of one unit's symbols, each with its placeholder.
pub struct RegionNumbers<'a> {
    /// By the number's place in its name, and its text.
    placeholders: HashMap<(usize, &'a [u8]), Vec<u8>>,
}

impl<'a> RegionNumbers<'a> {
    pub fn of_unit(graph: &Graph<'a>, unit: &Unit) -> Self {
        let mut placeholders = HashMap::new();
        for entry in &unit.entries {
            let name = &graph.nodes[entry.node].symbol.name;
            for (place, number) in numbers_in(name).into_iter().enumerate() {
                let count = placeholders.len().to_le_bytes();
                let make = || placeholders::for_cuid(stable_hash(&[b"region", &count]));
                placeholders.entry((place, &name[number])).or_insert_with(make);
            }
        }
        Self { placeholders }
    }

    /// Each placeholder, with what it stands for.
    pub fn into_real_values(self) -> impl Iterator<Item = (Vec<u8>, &'a [u8])> {
        self.placeholders.into_iter().map(|((_, number), placeholder)| (placeholder, number))
    }
}

pub fn hide_region_numbers(graph: &Graph, unit: &mut Unit) {
    if !graph.has_placeholders {
        return;
    }
    let numbers = RegionNumbers::of_unit(graph, unit);
    // Whether a hidden symbol is needed is decided among all units, by its name.
    let is_hidden = |role: &Role| {
        matches!(
            role,
            Role::Hidden | Role::Imported(Visibility::Hidden) | Role::Declared(Some(Visibility::Hidden))
        )
    };
    for symbol in unit.recipe.symbols.iter_mut().filter(|symbol| !is_hidden(&symbol.role)) {
        let mut replacements = Vec::new();
        for (place, number) in numbers_in(&symbol.name).into_iter().enumerate() {
            if let Some(placeholder) = numbers.placeholders.get(&(place, &symbol.name[number.clone()])) {
                replacements.push((number, placeholder.as_slice()));
            }
        }
        symbol.name = rename::replace(&symbol.name, &replacements);
    }
}

/// In order. A number that is longer than a placeholder has to stay.
fn numbers_in(name: &[u8]) -> Vec<Range<usize>> {
    let mut numbers = Vec::new();
    if name.starts_with(REGION_PREFIX.as_bytes())
        && let Some(region) = str::from_utf8(name).ok().and_then(Region::parse)
        && let Some((device, inode)) = region.file_id.split_once('_')
    {
        let inode_start = REGION_PREFIX.len() + device.len() + "_".len();
        let line_start = inode_start + inode.len() + "_".len() + region.function.len() + "_l".len();
        numbers.push(REGION_PREFIX.len()..inode_start - "_".len());
        numbers.push(inode_start..inode_start + inode.len());
        numbers.push(line_start..name.len() - region.suffix.len());
    } else if let Some(variable) = name.strip_suffix(POINTER_SUFFIX)
        && let Some((_, inode)) = variable.rsplit_once_str("_")
        && inode.iter().all(u8::is_ascii_hexdigit)
    {
        numbers.push(variable.len() - inode.len()..variable.len());
    }
    numbers.retain(|number| number.len() <= CUID_DIGITS);
    numbers
}

/// For what belongs to a target region: the name of its function, and how many regions that has above it.
/// An edit to the file leaves both alone.
pub fn lasting_name<'a>(graph: &Graph<'a>, node: NodeId) -> Option<(&'a str, usize)> {
    let parse = |symbol: &'a Symbol| Region::parse(str::from_utf8(&symbol.name).ok()?);
    let own = parse(graph.nodes[node].symbol)?;
    let symbols = &graph.modules[graph.nodes[node].module].summary.symbols;
    let regions = symbols.iter().filter(|symbol| symbol.kind == Kind::Kernel).filter_map(parse);
    let above = regions
        .filter(|other| other.function == own.function && (other.line, other.count) < (own.line, own.count));
    Some((own.function, above.count()))
}
