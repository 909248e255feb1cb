//! A list of lists in two allocations.

#[derive(Debug, Clone)]
pub struct Rows {
    /// Where each row starts, then where the last one ends.
    bounds: Vec<u32>,
    items: Vec<u32>,
}

impl Default for Rows {
    fn default() -> Self {
        Self { bounds: vec![0], items: Vec::new() }
    }
}

impl Rows {
    /// Groups `(row, item)` pairs by row, keeping their order.
    pub fn from_pairs(rows: usize, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Self {
        // Counting two places up leaves each row's cursor where its end belongs.
        let mut bounds = vec![0u32; rows + 2];
        pairs.clone().for_each(|(row, _)| bounds[row as usize + 2] += 1);
        for row in 2..bounds.len() {
            bounds[row] += bounds[row - 1];
        }
        let mut items = vec![0; bounds[rows + 1] as usize];
        pairs.for_each(|(row, item)| {
            let cursor = &mut bounds[row as usize + 1];
            items[*cursor as usize] = item;
            *cursor += 1;
        });
        bounds.pop();
        Self { bounds, items }
    }

    /// Adds a row and returns its number.
    pub fn push(&mut self, row: impl IntoIterator<Item = u32>) -> u32 {
        self.items.extend(row);
        self.bounds.push(self.items.len() as u32);
        self.len() as u32 - 1
    }

    /// Adds a row that is an earlier one followed by `more`.
    pub fn push_extended(&mut self, row: u32, more: &[u32]) -> u32 {
        self.items
            .extend_from_within(self.bounds[row as usize] as usize..self.bounds[row as usize + 1] as usize);
        self.push(more.iter().copied())
    }

    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn item_count(&self) -> usize {
        self.items.len()
    }

    #[inline]
    pub fn row(&self, row: u32) -> &[u32] {
        &self.items[self.bounds[row as usize] as usize..self.bounds[row as usize + 1] as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &[u32])> + Clone {
        (0..self.len() as u32).map(|row| (row, self.row(row)))
    }
}
