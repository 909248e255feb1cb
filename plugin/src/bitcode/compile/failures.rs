//! Words the errors of units that could not be compiled.

use super::reach::{self, LikelyExcess};
use super::schedule::Builder;
use crate::base::error::{Error, ErrorKind};
use crate::base::text::some_of;
use crate::bitcode::llvm::Failure;
use crate::bitcode::plan::Unit;
use crate::bitcode::text::restore::RealValues;

/// A unit's position, and why it has failed.
type Failed = (usize, Failure);

fn is_over_a_limit(failure: &Failure) -> bool {
    failure.diagnostics.contains("exceeds limit")
}

impl Builder<'_> {
    /// The unit that is furthest over a limit comes first. A link stops at its first failure, so that unit may not
    /// have had its turn among `positions`, and `attempt` then gives it one.
    pub fn describe_all(
        &self,
        units: &[Unit],
        positions: &[usize],
        mut failures: Vec<Failed>,
        attempt: impl Fn(usize) -> Option<Failed>,
    ) -> Vec<String> {
        if failures.iter().any(|(_, failure)| is_over_a_limit(failure)) {
            let mut suspects = Vec::new();
            for &position in positions {
                suspects.extend(
                    self.excesses(&units[position]).first().map(|worst| (worst.times_limit, position)),
                );
            }
            suspects.sort_by(|a, b| b.0.total_cmp(&a.0));
            for (_, suspect) in suspects {
                let known = failures.iter().position(|(position, _)| *position == suspect);
                if let Some(worst) = known.map(|index| failures.remove(index)).or_else(|| attempt(suspect)) {
                    failures.insert(0, worst);
                    break;
                }
            }
        }
        failures.iter().map(|(position, failure)| self.describe(&units[*position], failure)).collect()
    }

    pub fn error(&self, unit: &Unit, failure: &Failure) -> Error {
        Error::new(ErrorKind::Codegen, self.describe(unit, failure))
    }

    pub fn errors(&self, messages: Vec<String>) -> Error {
        Error::several(ErrorKind::Codegen, self.options.describe(messages, |message| message))
    }

    fn describe(&self, unit: &Unit, failure: &Failure) -> String {
        let label = unit.label(self.graph, self.options);
        let library = self.llvm.path.display();
        let mut inputs: Vec<_> = unit
            .roots
            .iter()
            .map(|(root, _)| &*self.graph.modules[self.graph.nodes[*root].module].input)
            .collect();
        inputs.sort_unstable();
        inputs.dedup();
        let mut message =
            format!("cannot compile {label}, from {}, with {library}: {failure}", some_of(&inputs));
        // Where a limit is the cause, that comes first.
        if is_over_a_limit(failure) {
            let mut lines: Vec<String> =
                self.excesses(unit).into_iter().map(|excess| excess.explanation).collect();
            lines.push(message);
            message = lines.join("\n  ");
        }
        RealValues::of_unit(self.graph, unit).restore_message(&mut message);
        message
    }

    fn excesses(&self, unit: &Unit) -> Vec<LikelyExcess> {
        reach::likely_excesses(self.graph, unit, &self.target.gpu, self.options)
    }
}
