//! Makes the plan. Two of the planner's guesses can be checked only by optimising a kernel: that one on trial
//! is self-contained, and that one which is opened by choice has no private array that LTO would move to LDS. If
//! either is wrong, the plan is made again. Each round corrects at least one kernel for good, and most links need one.

use super::schedule::Builder;
use crate::base::codegen::{Codegen, Emit, Imports, Split};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::jobs::Jobs;
use crate::base::options::Options;
use crate::base::phase;
use crate::bitcode::llvm::protocol::ObjectLinking;
use crate::bitcode::llvm::{Llvm, options as llvm_options};
use crate::bitcode::plan::{self, Cutting, Linking, Policy, Reason, Unit};
use crate::bitcode::program::graph::{Graph, Module, NodeId};
use crate::bitcode::program::summary::{ClosedOnly, Kind, Symbol};
use crate::bitcode::program::uses::SymbolUses;
use crate::bitcode::text;
use crate::model::walk::reachable;
use hashbrown::{HashMap, HashSet};

pub struct Plan {
    pub units: Vec<Unit>,
    /// Why the program cannot be cut wherever that pays, as a clause.
    pub restriction: Option<String>,
}

pub fn make_plan(
    builder: &Builder,
    mut policy: Policy,
    restriction: Option<String>,
    jobs: &Jobs,
) -> Result<Plan> {
    let Builder { graph, options, .. } = *builder;
    loop {
        let units = {
            phase!("Plan units");
            let mut units = plan::make(graph, &policy);
            if policy.cutting != Cutting::Nowhere {
                text::describe::add(graph, &mut units);
            }
            units
        };
        let doubtful =
            (0..units.len()).filter(|&position| is_doubtful(graph, &units[position], &policy)).collect();
        let optimised =
            builder.try_out(&units, doubtful, jobs).map_err(|problems| builder.errors(problems))?;
        let mut was_wrong = false;
        for (position, symbols) in optimised {
            was_wrong |= correct_guesses(builder, &units[position], &symbols, &mut policy);
        }
        if !was_wrong {
            check_closed_only(graph, &units, &policy, options)?;
            let restriction = restriction.or_else(|| closed_only_code(graph, &units, &policy));
            return Ok(Plan { units, restriction });
        }
    }
}

/// With the reason, if an option or the program's kind rules out cuts.
pub fn policy(graph: &Graph, llvm: &Llvm, codegen: &Codegen) -> (Policy, Option<String>) {
    let whole_by_option = llvm_options::whole_program_switch(&codegen.arguments)
        .map(|switch| format!("-{switch} assumes the whole program"));
    let (cutting, restriction) = if let Some(reason) =
        graph.needs_whole_program.clone().or(whole_by_option).or_else(|| plan::pointer_to_another_gpu(graph))
    {
        (Cutting::Nowhere, Some(reason))
    } else if codegen.emit == Emit::Bitcode || codegen.split == Split::None || graph.unknown_ir.is_some() {
        (Cutting::Nowhere, None)
    } else if graph.uses_openmp() {
        (Cutting::WhereRequired, Some("the program uses OpenMP".into()))
    } else if llvm_options::switch(&codegen.arguments, "amdgpu-function-calls") == Some(false) {
        (Cutting::WhereRequired, Some("-amdgpu-function-calls=false inlines all calls".into()))
    } else if codegen.split == Split::Kernels {
        (Cutting::WhereRequired, None)
    } else if codegen.cuts_everywhere {
        (Cutting::Everywhere, None)
    } else {
        (Cutting::WhereItPays, None)
    };
    let is_never_imported = |module: &&Module| {
        let is_named = codegen.no_imports_from.iter().any(|pattern| matches_source(pattern, module));
        cutting != Cutting::Nowhere && restriction.is_none() && (codegen.imports == Imports::None || is_named)
    };
    // Plain LTO was asked for, or has been done already, or OpenMP's runtime needs it.
    let leaves_lds_to_llvm = codegen.emit == Emit::Bitcode
        || codegen.split == Split::None
        || graph.uses_openmp()
        || graph.nodes.iter().any(|node| is_placed_lds(node.symbol));
    let policy = Policy {
        cutting,
        is_never_imported: graph.modules.iter().map(is_never_imported).collect(),
        mislays_lds: !llvm.probed.abilities.finds_lds_behind_pointers && !leaves_lds_to_llvm,
        optimises: codegen.opt_level != Some(0) || codegen.backend_level != Some(0),
        relocates_barriers: llvm.object_linking == ObjectLinking::Native,
        failed_trials: HashSet::new(),
        better_closed: HashSet::new(),
    };
    (policy, restriction)
}

/// `--split=none` is plain LTO, with the faults of an LLVM whose LDS the linker would otherwise repair.
pub fn skips_a_repair(graph: &Graph, llvm: &Llvm, codegen: &Codegen, policy: &Policy) -> bool {
    if codegen.split != Split::None || llvm.probed.abilities.finds_lds_behind_pointers || graph.uses_openmp()
    {
        return false;
    }
    let has_open_unit = |policy: &Policy| plan::make(graph, policy).iter().any(|unit| unit.linking.is_open());
    !has_open_unit(policy) && has_open_unit(&Policy { mislays_lds: true, ..policy.clone() })
}

fn is_placed_lds(symbol: &Symbol) -> bool {
    symbol.body.as_ref().is_some_and(|body| body.closed_only == Some(ClosedOnly::PlacedLds))
}

/// A pattern can match the path that the compiler was given, or just the file's name.
pub fn matches_source(pattern: &glob::Pattern, module: &Module) -> bool {
    pattern.matches(module.source())
        || pattern.matches(module.source().rsplit('/').next().unwrap_or_default())
}

fn is_doubtful(graph: &Graph, unit: &Unit, policy: &Policy) -> bool {
    let may_be_open_by_choice = |&(root, reason): &(NodeId, Reason)| {
        graph.kind(root) == Kind::Kernel
            && matches!(reason, Reason::LargeCallees(_) | Reason::CallsByPointer(_))
    };
    let has_choice = matches!(policy.cutting, Cutting::WhereItPays | Cutting::Everywhere)
        && unit.reasons.iter().any(may_be_open_by_choice);
    unit.linking == Linking::Trial
        || has_choice && unit.definitions().any(|node| graph.body(node).local_bytes != 0)
}

/// Returns whether the policy has changed.
fn correct_guesses(builder: &Builder, unit: &Unit, symbols: &[SymbolUses], policy: &mut Policy) -> bool {
    let mut nodes = HashMap::<_, NodeId>::new();
    for (entry, symbol) in unit.entries.iter().zip(&unit.recipe.symbols) {
        if builder.graph.kind(entry.node) == Kind::Kernel {
            nodes.insert(&symbol.name, entry.node);
        }
    }
    let mut has_changed = false;
    for (index, kernel) in (0..).zip(symbols).filter(|(_, symbol)| symbol.is_kernel && symbol.is_defined) {
        let Some(&node) = nodes.get(&kernel.name) else { continue };
        let reached = reachable([index], |user: u32| symbols[user as usize].used()).nodes;
        let mut reached = reached.into_iter().map(|index| &symbols[index as usize]);
        if unit.linking == Linking::Trial {
            if reached.any(|symbol| fails_trial(symbol, symbols, policy)) {
                has_changed |= policy.failed_trials.insert(node);
            }
        } else if let Some(promoted) = kernel.promotable_bytes {
            // LLVM moves no array to LDS if there is dynamic LDS, or no room.
            let sizes: Vec<_> = reached.filter_map(|symbol| symbol.lds_bytes).collect();
            if !sizes.contains(&0) && promoted.saturating_add(sizes.iter().sum()) <= builder.lds_limit() {
                has_changed |= policy.better_closed.insert(node);
            }
        }
    }
    has_changed
}

/// Whether a kernel that reaches this symbol needs anything outside its unit.
fn fails_trial(symbol: &SymbolUses, symbols: &[SymbolUses], policy: &Policy) -> bool {
    let mut addresses = symbol.addresses.iter().map(|&index| &symbols[index as usize]);
    let is_mislaid =
        |used: &SymbolUses| policy.mislays_lds && symbol.is_function && used.lds_bytes == Some(0);
    symbol.calls_by_pointer
        || symbol.is_function && !symbol.is_defined
        || addresses.any(|used| used.is_function || is_mislaid(used))
}

fn closed_only_code(graph: &Graph, units: &[Unit], policy: &Policy) -> Option<String> {
    let mut definitions = units.iter().flat_map(Unit::definitions);
    definitions.find_map(|node| Some(format!("{} {}", graph.source(node), policy.closed_only(graph, node)?)))
}

/// A required cut is made whatever the code needs, so such a link has to be refused.
fn check_closed_only(graph: &Graph, units: &[Unit], policy: &Policy, options: &Options) -> Result {
    for unit in units {
        let Some(reason) = unit.linking.reason() else { continue };
        for node in unit.definitions() {
            let Some(need) = policy.closed_only(graph, node) else { continue };
            let way_out = if policy.mislays_lds {
                "link bitcode for all the device code, without -r, and with LLVM 20 or later"
            } else {
                "link bitcode for all the device code, and without -r"
            };
            let message = format!(
                "'{}' ({}) {need}, which is right only if the compiler sees all the code of its kernel, but {}; {way_out}",
                options.readable(&graph.nodes[node].symbol.name),
                graph.source(node),
                reason.describe(graph, options)
            );
            return Err(Error::new(ErrorKind::Codegen, message));
        }
    }
    Ok(())
}
