//! Keeps optional cuts from costing a kernel LDS.
//!
//! LTO lays out each kernel's LDS by itself. A variable that a function behind a cut uses has one address in all
//! kernels, and dynamic LDS has one base. That wastes nothing if the open kernels that use any such *shared*
//! variable all use the same ones, and, where one is dynamic, have the same amount of static LDS. So the first kernel
//! to ask claims its shared variables, and a kernel that overlaps with it but differs is not opened.

use super::closure::{is_dynamic_lds, is_lds};
use super::survey::Survey;
use crate::bitcode::program::graph::{NodeId, Referent};
use crate::model::walk::reachable;
use hashbrown::HashMap;
use std::rc::Rc;

/// LDS variables, each with its bytes. A dynamic one has none.
pub type Variables = HashMap<Referent, u64>;

/// What two kernels must agree on.
#[derive(PartialEq)]
struct Layout {
    shared: Variables,
    /// Present if a shared variable is dynamic.
    static_bytes: Option<u64>,
}

pub struct Claims {
    shared: Variables,
    layouts: HashMap<Referent, Rc<Layout>>,
    /// Tests of the pass want kernels that overlap. They only must not be launched with the wrong amount.
    minds_only_dynamic_lds: bool,
}

/// The LDS in the closures of some functions.
pub fn used_by(survey: &Survey, functions: impl IntoIterator<Item = NodeId>) -> Variables {
    let graph = survey.graph;
    let towards_lds =
        |user| survey.live.brought.row(user).iter().copied().filter(|&node| survey.closures[node].has_lds);
    let mut variables = Variables::new();
    for user in reachable(functions, towards_lds).nodes {
        for used in graph.uses(user).filter(|&used| is_lds(graph, used)) {
            match used.referent.node().filter(|_| !is_dynamic_lds(graph, used)) {
                Some(node) => {
                    variables.insert(Referent::Node(graph.base(node)), graph.body(graph.base(node)).size)
                }
                None => variables.insert(used.referent, 0),
            };
        }
    }
    variables
}

/// The dynamic LDS that the callees of these roots use. The pass gives that one base even in clones.
pub fn dynamic_in_functions(survey: &Survey, roots: impl Iterator<Item = NodeId>) -> Variables {
    let callees = roots.flat_map(|root| survey.live.brought.row(root)).copied();
    let mut variables =
        used_by(survey, callees.filter(|&callee| survey.closures[callee].dynamic_lds_user.is_some()));
    variables.retain(|_, bytes| *bytes == 0);
    variables
}

impl Claims {
    pub fn new(shared: Variables, minds_only_dynamic_lds: bool) -> Self {
        Self { shared, layouts: HashMap::new(), minds_only_dynamic_lds }
    }

    /// Takes all the LDS of a kernel. False if opening it would cost it or an earlier kernel more of that.
    pub fn claim(&mut self, mut variables: Variables) -> bool {
        let all_bytes = variables.values().sum();
        variables.retain(|variable, bytes| {
            self.shared.contains_key(variable) && (*bytes == 0 || !self.minds_only_dynamic_lds)
        });
        let static_bytes = variables.values().any(|&bytes| bytes == 0).then_some(all_bytes);
        let layout = Rc::new(Layout { shared: variables, static_bytes });
        let mut earlier = layout.shared.keys().filter_map(|variable| self.layouts.get(variable));
        if let Some(other) = earlier.next() {
            return *other == layout;
        }
        for &variable in layout.shared.keys() {
            self.layouts.insert(variable, Rc::clone(&layout));
        }
        true
    }
}
