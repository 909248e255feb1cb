//! Puts the facts of a unit's functions into its summary, in the form that records would have given.
//!
//! An open unit has records, which lack only the wave size and the mode. A closed unit has none, so its
//! frames, calls and taken addresses come from the facts too. LLVM has laid out its LDS.

use super::{Edge, FunctionId, Summary};
use crate::analysis::facts::FunctionFacts;
use crate::analysis::input::CompiledUnit;
use crate::base::ids::SymbolId;
use crate::elf::records::Reference;
use crate::elf::{Parsed, text};
use crate::gpu::Gpu;
use crate::model::needs::{Needs, Traits};
use hashbrown::HashMap;

pub fn add_facts(summary: &mut Summary, unit: &CompiledUnit, gpu: &Gpu) -> Parsed<()> {
    let file = &summary.file;
    let by_name: HashMap<&[u8], SymbolId> =
        file.all_symbols().map(|(symbol, _)| (file.symbol_name(symbol), symbol)).collect();
    // A declaration has no symbol if code generation has dropped its last use.
    let references: Vec<Option<Reference>> = (unit.functions.iter())
        .map(|facts| Some(Reference { symbol: *by_name.get(&facts.name[..])?, addend: 0 }))
        .collect();

    // Code generation inlines too, and then passes over a local function whose last call has gone.
    let mut is_needed: Vec<bool> = unit.functions.iter().map(|facts| !facts.is_local).collect();
    for (facts, _) in unit.functions.iter().zip(&references).filter(|(_, reference)| reference.is_some()) {
        for &callee in &facts.callees {
            is_needed[callee as usize] = true;
        }
    }

    for ((facts, &reference), is_needed) in unit.functions.iter().zip(&references).zip(is_needed) {
        let code = reference.and_then(|reference| summary.symbols[reference.symbol].function);
        if let Some(function) = code.filter(|_| facts.is_defined) {
            summary.functions[function].needs.traits |= Traits::FROM_BITCODE | modes(facts, gpu);
        }
        if !unit.is_closed || reference.is_none() && !is_needed {
            continue;
        }
        if facts.is_defined {
            let function = code.ok_or_else(|| {
                format!(
                    "internal error: LLVM has compiled '{}' but gives it no symbol, so its stack cannot be counted; \
                     please report it, with the inputs",
                    text(&facts.name)
                )
            })?;
            add_definition(summary, function, facts, &references);
        } else if let Some(function) = code {
            // The module's assembly defines it. LLVM gives its callers a dynamic stack.
            let needs = &mut summary.functions[function].needs;
            *needs = needs.union(registers(facts));
        }
        // Constructors are only listed, and so is a function whose address inline assembly takes.
        let may_be_taken = facts.is_defined && (facts.is_listed || !facts.is_local);
        if let Some(function) = reference
            && (facts.is_address_taken || may_be_taken)
        {
            summary.edges.push(Edge::AddressTaken { function, code, type_id: None });
        }
    }
    Ok(())
}

fn add_definition(
    summary: &mut Summary,
    id: FunctionId,
    facts: &FunctionFacts,
    references: &[Option<Reference>],
) {
    let mut traits = Traits::empty();
    traits.set(Traits::DYNAMIC_STACK, facts.has_dynamic_frame);
    traits.set(Traits::UNCOUNTED_POINTER_CALL, facts.calls_by_pointer);
    traits.set(Traits::LDS_TRAP, facts.has_lds_trap);
    let function = &mut summary.functions[id];
    function.has_facts = true;
    function.needs = function.needs.union(Needs { traits, stack: facts.frame_bytes, ..registers(facts) });
    if facts.frame_padding != 0 {
        summary.frame_padding.push((id, facts.frame_padding));
    }

    for &position in &facts.callees {
        if let Some(callee) = references[position as usize] {
            summary.edges.push(Edge::Calls { caller: id, callee });
        }
    }
    if facts.calls_by_pointer {
        summary.edges.push(Edge::CallsIndirectly { caller: id, type_id: None });
    }
}

fn registers(facts: &FunctionFacts) -> Needs {
    let [vgprs, agprs, sgprs] = facts.registers;
    Needs { vgprs, agprs, sgprs, ..Needs::default() }
}

/// The choices that a function's features make, of those that the GPU offers.
fn modes(facts: &FunctionFacts, gpu: &Gpu) -> Traits {
    let mut traits = Traits::empty();
    if gpu.wave32.is_some() && gpu.wave64.is_some() {
        traits |= if facts.asks_for_wave64 { Traits::WAVE64 } else { Traits::WAVE32 };
    }
    if gpu.cu_mode.is_some() {
        traits |= if facts.asks_for_cu_mode { Traits::CU_MODE } else { Traits::FULL_SIMD_MODE };
    }
    traits
}
