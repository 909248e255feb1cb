//! Builds unions of sets of variables, one at a time.
//!
//! A union is its largest part, followed by what that lacks. Each union has a new stamp, which marks what is
//! in it, so nothing is cleared in between.

use super::Slot;
use super::rows::Rows;
use super::usage::SetId;
use crate::base::ids::{Id as _, IdVec};

pub struct Union {
    stamp: u32,
    variable_stamps: IdVec<Slot, u32>,
    own_stamps: IdVec<Slot, u32>,
    variables: Vec<Slot>,
    parts: Vec<SetId>,
    /// The members of this set have `mark` in `marks`. The next union often extends the same set.
    marked_set: Option<SetId>,
    mark: u32,
    marks: IdVec<Slot, u32>,
}

impl Union {
    pub fn new(variable_count: usize) -> Self {
        Self {
            stamp: 0,
            variable_stamps: IdVec::filled(variable_count, 0),
            own_stamps: IdVec::filled(variable_count, 0),
            variables: Vec::new(),
            parts: Vec::new(),
            marked_set: None,
            mark: 0,
            marks: IdVec::filled(variable_count, 0),
        }
    }

    /// `own` is what `add_unless_own` is to leave out.
    pub fn start(&mut self, own: &[Slot]) {
        self.stamp += 1;
        self.variables.clear();
        self.parts.clear();
        for &variable in own {
            self.own_stamps[variable] = self.stamp;
        }
    }

    #[inline]
    pub fn add(&mut self, variables: &[Slot]) {
        for &variable in variables {
            if std::mem::replace(&mut self.variable_stamps[variable], self.stamp) != self.stamp {
                self.variables.push(variable);
            }
        }
    }

    pub fn add_unless_own(&mut self, variables: &[Slot]) {
        for &variable in variables {
            if self.own_stamps[variable] != self.stamp {
                self.add(&[variable]);
            }
        }
    }

    pub fn add_set(&mut self, set: SetId) {
        if set != SetId::new(0) {
            self.parts.push(set);
        }
    }

    /// The largest part, and the variables that it lacks.
    pub fn finish(&mut self, sets: &Rows<SetId, Slot>) -> (SetId, &[Slot]) {
        self.parts.sort_unstable();
        self.parts.dedup();
        let largest =
            self.parts.iter().copied().max_by_key(|&set| sets.row(set).len()).unwrap_or(SetId::new(0));
        if self.variables.is_empty() && self.parts.len() <= 1 {
            return (largest, &[]);
        }
        while let Some(set) = self.parts.pop() {
            if set != largest {
                self.add(sets.row(set));
            }
        }

        // Leave out what the largest part has, and mark the rest too.
        if self.marked_set != Some(largest) {
            self.mark = self.stamp;
            for &variable in sets.row(largest) {
                self.marks[variable] = self.mark;
            }
        }
        self.variables
            .retain(|&variable| std::mem::replace(&mut self.marks[variable], self.mark) != self.mark);
        self.marked_set = self.variables.is_empty().then_some(largest);
        (largest, &self.variables)
    }

    /// Says which set the union that was just finished has become.
    pub fn was_stored_as(&mut self, set: SetId) {
        self.marked_set = Some(set);
    }
}
