//! A list of lists in two allocations.

use crate::base::ids::Id;
use std::marker::PhantomData;

/// Lists of `Item`, indexed by `Row`.
#[derive(Debug, Clone)]
pub struct Rows<Row, Item> {
    /// Where each row starts, then where the last one ends.
    bounds: Vec<u32>,
    items: Vec<Item>,
    row: PhantomData<fn(Row)>,
}

impl<Row, Item> Default for Rows<Row, Item> {
    fn default() -> Self {
        Self { bounds: vec![0], items: Vec::new(), row: PhantomData }
    }
}

impl<Row: Id, Item: Copy> Rows<Row, Item> {
    /// Groups `(row, item)` pairs by row, keeping their order.
    pub fn from_pairs(rows: usize, pairs: impl Iterator<Item = (Row, Item)> + Clone) -> Self {
        // Counting two places up leaves each row's cursor where its end belongs.
        let mut bounds = vec![0u32; rows + 2];
        // `for_each` runs nested iterators as nested loops, which `for` does not.
        pairs.clone().for_each(|(row, _)| bounds[row.index() + 2] += 1);
        for row in 2..bounds.len() {
            bounds[row] += bounds[row - 1];
        }
        let mut items =
            pairs.clone().next().map_or_else(Vec::new, |(_, any)| vec![any; bounds[rows + 1] as usize]);
        pairs.for_each(|(row, item)| {
            let cursor = &mut bounds[row.index() + 1];
            items[*cursor as usize] = item;
            *cursor += 1;
        });
        bounds.pop();
        Self { bounds, items, row: PhantomData }
    }

    /// Adds all the rows of another list, after its own.
    pub fn append(&mut self, other: &Self) {
        let offset = self.items.len() as u32;
        self.bounds.extend(other.bounds[1..].iter().map(|end| offset + end));
        self.items.extend_from_slice(&other.items);
    }

    /// Adds a row and returns its id.
    pub fn push(&mut self, row: impl IntoIterator<Item = Item>) -> Row {
        self.items.extend(row);
        self.bounds.push(self.items.len() as u32);
        Row::new(self.len() - 1)
    }

    /// Adds a row that is an earlier one followed by `more`.
    pub fn push_extended(&mut self, row: Row, more: &[Item]) -> Row {
        self.items.extend_from_within(self.span(row));
        self.push(more.iter().copied())
    }

    /// The id that the next row will get.
    pub fn next_row(&self) -> Row {
        Row::new(self.len())
    }

    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn item_count(&self) -> usize {
        self.items.len()
    }

    #[inline]
    pub fn row(&self, row: Row) -> &[Item] {
        &self.items[self.span(row)]
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Row, &[Item])> + Clone {
        Row::up_to(self.len()).map(|row| (row, self.row(row)))
    }

    #[inline]
    fn span(&self, row: Row) -> std::ops::Range<usize> {
        self.bounds[row.index()] as usize..self.bounds[row.index() + 1] as usize
    }
}
