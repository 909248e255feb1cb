//! What each symbol of the link names, in one small table. Following a reference to another file
//! through that file's own tables would take several cache misses.

use libwild::hook::{Link, SymbolRef};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A number is a position among the functions, or the variables, of the symbol's object.
#[derive(Clone, Copy)]
pub enum Role {
    Function(u32),
    Variable(u32),
    Undefined,
    /// Anything else that is defined, a function's second name included.
    Other,
}

pub struct Roles(Vec<AtomicU32>);

impl Roles {
    pub fn new(link: &Link) -> Self {
        Self(std::iter::repeat_with(AtomicU32::default).take(link.symbol_count()).collect())
    }

    #[inline]
    pub fn set(&self, link: &Link, symbol: SymbolRef, role: Role) {
        let encoded = match role {
            Role::Other => 0,
            Role::Undefined => 1,
            Role::Function(position) => position << 2 | 2,
            Role::Variable(position) => position << 2 | 3,
        };
        self.0[link.symbol_number(symbol)].store(encoded, Relaxed);
    }

    #[inline]
    pub fn get(&self, link: &Link, symbol: SymbolRef) -> Role {
        let encoded = self.0[link.symbol_number(symbol)].load(Relaxed);
        match encoded & 3 {
            0 => Role::Other,
            1 => Role::Undefined,
            2 => Role::Function(encoded >> 2),
            _ => Role::Variable(encoded >> 2),
        }
    }
}
