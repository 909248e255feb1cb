//! What each prevailing symbol of the link names, in one small table. Following a reference to
//! another file through that file's own summary would take several cache misses.

use super::summary::FunctionId;
use crate::base::ids::{Id as _, ObjectId, SymbolRef};
use libwild::hook::Link;
use rayon::prelude::*;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

#[derive(Clone, Copy)]
pub enum Role {
    Function(FunctionId),
    /// A position among the LDS variables and barriers of the symbol's object.
    Variable(usize),
    Undefined,
    /// Anything else that is defined.
    Other,
}

pub struct Roles(Vec<AtomicU32>);

impl Roles {
    pub fn new(link: &Link) -> Self {
        Self(
            (0..link.symbol_count())
                .into_par_iter()
                .with_min_len(1 << 16)
                .map(|_| AtomicU32::default())
                .collect(),
        )
    }

    /// For looking up what each of an object's symbols resolved to.
    pub fn prefetch(&self, link: &Link, object: ObjectId) {
        link.prefetch_winners(object, &self.0);
    }

    #[inline]
    pub fn set(&self, link: &Link, symbol: SymbolRef, role: Role) {
        let encoded = match role {
            Role::Other => 0,
            Role::Undefined => 1,
            Role::Function(function) => function.index() << 2 | 2,
            Role::Variable(position) => position << 2 | 3,
        };
        self.0[link.symbol_number(symbol)].store(encoded as u32, Relaxed);
    }

    #[inline]
    pub fn get(&self, link: &Link, symbol: SymbolRef) -> Role {
        let encoded = self.0[link.symbol_number(symbol)].load(Relaxed) as usize;
        match encoded & 3 {
            0 => Role::Other,
            1 => Role::Undefined,
            2 => Role::Function(FunctionId::new(encoded >> 2)),
            _ => Role::Variable(encoded >> 2),
        }
    }
}
