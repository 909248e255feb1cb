//! Writes the real values over the placeholders in what a unit was compiled to.
//!
//! Every link does this for every unit, and a unit can hold all the modules. So each kind of placeholder is
//! found in one search, and is then looked up.

use super::regions::Substitutions;
use crate::bitcode::plan::Unit;
use crate::bitcode::plan::openmp::RegionNumbers;
use crate::bitcode::program::graph::Graph;
use crate::bitcode::program::placeholders::{self, CUID_DIGITS};
use crate::bitcode::program::summary::ModuleSummary;
use crate::elf::rename::{self, Replacement};
use hashbrown::HashMap;

/// The real values of all the placeholders that one unit can hold.
pub struct RealValues<'a> {
    /// By placeholder. The numbers in the names of OpenMP regions are here too.
    cuids: HashMap<Vec<u8>, &'a [u8]>,
    /// By tag.
    modules: HashMap<u64, &'a ModuleSummary>,
    region_files: Vec<&'a (String, String)>,
}

impl<'a> RealValues<'a> {
    pub fn of_unit(graph: &'a Graph<'a>, unit: &Unit) -> Self {
        // A declaration has the name that the definition's module gave it.
        let mut modules = unit.modules.clone();
        for entry in &unit.entries {
            if let Some(definition) = graph.nodes[entry.node].referent.node() {
                modules.push(graph.nodes[definition].module);
            }
        }
        modules.sort_unstable();
        modules.dedup();

        let mut values = Self { cuids: HashMap::new(), modules: HashMap::new(), region_files: Vec::new() };
        for module in modules {
            let summary = &graph.modules[module].summary;
            values.modules.insert(graph.tag(module), summary);
            values.region_files.extend(&summary.region_files);
            if let Some(cuid) = &summary.cuid {
                values.cuids.insert(placeholders::for_cuid(graph.tag(module)), cuid.as_bytes());
            }
        }
        values.cuids.extend(RegionNumbers::of_unit(graph, unit).into_real_values());
        values
    }

    fn cuids_in(&self, bytes: &[u8]) -> Vec<Replacement<'a>> {
        let mut replacements = Vec::new();
        for place in placeholders::find_cuids(bytes) {
            if let Some(&cuid) = self.cuids.get(&bytes[place.clone()]) {
                replacements.push((place, cuid));
            }
        }
        replacements
    }

    fn restore_region_files(&self, bytes: &mut [u8]) {
        let files = self.region_files.iter().map(|(real, stand_in)| (stand_in.as_str(), real.as_str()));
        Substitutions::new(files).apply(bytes);
    }

    pub fn restore_object(&self, object: &mut [u8]) {
        self.restore_region_files(object);
        for (start, tag, file) in placeholders::find_checksums(object) {
            if let Some(md5) = self.modules.get(&tag).and_then(|summary| summary.checksums.get(&file)) {
                object[start..][..md5.len()].copy_from_slice(md5);
            }
        }

        let mut cuids = self.cuids_in(object);
        if cuids.iter().any(|(_, cuid)| cuid.len() < CUID_DIGITS) {
            rename::shorten_names(object, |bytes| self.cuids_in(bytes)).expect("LLVM wrote the object");
            cuids = self.cuids_in(object);
        }
        // A name that is inline in the debug information has to keep its length, and gets its zeros back.
        for (place, cuid) in cuids {
            let (zeros, digits) = object[place].split_at_mut(CUID_DIGITS - cuid.len());
            zeros.fill(b'0');
            digits.copy_from_slice(cuid);
        }
    }

    /// In a name or in assembly.
    pub fn restore_text(&self, text: &mut Vec<u8>) {
        self.restore_region_files(text);
        *text = rename::replace(text, &self.cuids_in(text));
    }

    pub fn restore_message(&self, message: &mut String) {
        let mut bytes = std::mem::take(message).into_bytes();
        self.restore_text(&mut bytes);
        *message = String::from_utf8(bytes).expect("placeholders and their values are ASCII");
    }
}
