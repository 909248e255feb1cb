//! Gives each module a tag, by which keys and unique names know it.
//!
//! A tag has to survive edits and other checkouts, and no two modules of a link may share one. So it starts as the
//! hash of the source file's name without its folder. Only where files share that does it take in more, and the
//! most lasting things first: the first strong symbol, the folder, the contents, and the position among the inputs.

use super::graph::{Module, ModuleId, stable_hash};
use super::summary::Linkage;
use crate::base::ids::{Id as _, IdVec};
use crate::base::names::Region;
use hashbrown::HashMap;

pub fn of_modules(modules: &IdVec<ModuleId, &Module>, is_partial: bool) -> IdVec<ModuleId, u64> {
    let mut tags = IdVec::default();
    for module in modules.iter() {
        let file_name = module.lasting_source().rsplit('/').next().unwrap_or_default();
        tags.push(stable_hash(&[file_name.as_bytes()]));
    }
    let mut refine = |is_for_all: bool, detail: fn(&Module) -> Vec<u8>| {
        let mut counts = HashMap::<u64, u32>::new();
        for &tag in tags.iter() {
            *counts.entry(tag).or_default() += 1;
        }
        for (tag, module) in tags.iter_mut().zip(modules.iter()) {
            if is_for_all || counts[&*tag] > 1 {
                *tag = stable_hash(&[&tag.to_le_bytes(), &detail(module)]);
            }
        }
    };
    refine(false, first_strong_symbol);
    refine(false, |module| module.summary.source.clone().into());
    // The output of `-r` will meet modules that this link cannot see.
    refine(is_partial, |module| module.hash.as_bytes().to_vec());
    refine(false, |module| module.id.index().to_le_bytes().to_vec());
    tags
}

/// Leaves out the names that hold a `cuid` or an inode.
fn first_strong_symbol(module: &Module) -> Vec<u8> {
    let mut lasting = Vec::new();
    let mut functions_with_regions = Vec::new();
    for symbol in &module.summary.symbols {
        let has_cuid =
            module.summary.cuid.as_ref().is_some_and(|cuid| symbol.name.ends_with(cuid.as_bytes()));
        if let Some(region) = str::from_utf8(&symbol.name).ok().and_then(Region::parse) {
            functions_with_regions.push(region.function.as_bytes());
        } else if symbol.is_defined() && symbol.linkage == Linkage::External && !has_cuid {
            lasting.push(&symbol.name[..]);
        }
    }
    // A file can have nothing but OpenMP regions, whose kernels are weak.
    lasting.into_iter().min().or(functions_with_regions.into_iter().min()).unwrap_or_default().to_vec()
}
