//! Refuses to hide a call that nothing has counted.
//!
//! A final link trusts code without records to have counted the functions of its own file. That would
//! stop being true if we joined it with a callee from another file that has no records either.

use crate::analysis::objects::Objects;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::{ObjectId, SymbolRef};

pub fn check(objects: &Objects) -> Result {
    let calls = objects.summaries.ids().filter_map(|object| uncounted_call(objects, object));
    let messages = objects.options.describe(calls, |(user, callee)| {
        format!(
            "{} refers to '{}' ({}), and neither has resource records, so no later link could count it\n  \
             compile both with -mllvm -amdgpu-enable-object-linking (LLVM 23 or later), or link their bitcode",
            objects.file_name(user),
            objects.readable(callee),
            objects.file_name(callee.object),
        )
    });
    Error::unless_empty(ErrorKind::MissingRecords, messages)
}

fn uncounted_call(objects: &Objects, object: ObjectId) -> Option<(ObjectId, SymbolRef)> {
    let summary = &objects.summaries[object];
    for mention in &summary.mentions {
        let is_in_unrecorded_code = mention.user.is_some_and(|user| !summary.functions[user].has_records);
        if !is_in_unrecorded_code || !objects.is_linked(object, mention.section) {
            continue;
        }
        let Some(winner) = objects.link.winner(SymbolRef { object, index: mention.symbol }) else { continue };
        let home = &objects.summaries[winner.object];
        let Some(callee) = home.symbols[winner.index].function.filter(|_| winner.object != object) else {
            continue;
        };
        let own_copy = summary.symbols[mention.symbol].function;
        let is_twin = own_copy.is_some_and(|own| summary.code(own).bytes == home.code(callee).bytes);
        if !home.functions[callee].has_records && !home.functions[callee].is_kernel && !is_twin {
            return Some((object, winner));
        }
    }
    None
}
