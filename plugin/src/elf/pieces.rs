//! Builds a section's new contents from new bytes and stretches of the input. Long stretches are
//! borrowed, so they are copied just once, to the output.

/// Below this, keeping track of a piece costs more than copying it.
const SHORTEST_BORROWED: usize = 128;

#[derive(Default)]
pub struct Pieces<'data> {
    pub new: Vec<u8>,
    /// Each with the length that `new` had when it was added.
    borrowed: Vec<(usize, &'data [u8])>,
}

impl<'data> Pieces<'data> {
    pub fn copy(&mut self, bytes: &'data [u8]) {
        if bytes.len() < SHORTEST_BORROWED {
            self.new.extend_from_slice(bytes);
        } else {
            self.borrowed.push((self.new.len(), bytes));
        }
    }

    /// `keep` moves the new bytes to where they last as long as the input.
    pub fn finish(self, keep: impl FnOnce(&[u8]) -> &'data [u8]) -> Vec<&'data [u8]> {
        let new = if self.new.is_empty() { &[] } else { keep(&self.new) };
        let mut pieces = Vec::with_capacity(self.borrowed.len() * 2 + 1);
        let mut done = 0;
        for (position, borrowed) in self.borrowed {
            pieces.extend([&new[done..position], borrowed]);
            done = position;
        }
        pieces.push(&new[done..]);
        pieces
    }
}
