//! Finds what is in each definition's *closure*: itself, and all that it brings into a closed unit.
//!
//! This takes one pass from callees to callers, in which the members of a cycle share their closure.

use super::survey::Survey;
use crate::base::ids::IdVec;
use crate::bitcode::program::graph::{Graph, NodeId, Referent, Use};
use crate::bitcode::program::summary::Kind;

/// Each `Option` holds an example, for messages.
#[derive(Clone, Copy, Default)]
pub struct Closure {
    /// A function or an LDS variable of an object.
    pub object: Option<NodeId>,
    /// A callee that may not be cloned.
    pub forbidden_callee: Option<NodeId>,
    /// A function that calls through a pointer.
    pub pointer_caller: Option<NodeId>,
    /// A function, and not a kernel, that uses dynamic LDS.
    pub dynamic_lds_user: Option<NodeId>,
    pub has_lds: bool,
    pub has_function_address: bool,
    /// It has code that is refused or slower in an open unit, wherever the cut is.
    pub suffers_when_open: bool,
}

impl Closure {
    fn add(&mut self, other: Self) {
        self.object = self.object.or(other.object);
        self.forbidden_callee = self.forbidden_callee.or(other.forbidden_callee);
        self.pointer_caller = self.pointer_caller.or(other.pointer_caller);
        self.dynamic_lds_user = self.dynamic_lds_user.or(other.dynamic_lds_user);
        self.has_lds |= other.has_lds;
        self.has_function_address |= other.has_function_address;
        self.suffers_when_open |= other.suffers_when_open;
    }
}

pub fn find(survey: &Survey) -> IdVec<NodeId, Closure> {
    let mut closures = IdVec::filled(survey.graph.nodes.len(), Closure::default());
    for (_, members) in survey.live.components.members.iter() {
        let mut closure = Closure::default();
        for &member in members {
            closure.add(of_definition(survey, member));
            for &node in survey.live.brought.row(member) {
                closure.add(closures[node]);
            }
        }
        for &member in members {
            closures[member] = closure;
        }
    }
    closures
}

/// What the definition has by itself.
fn of_definition(survey: &Survey, user: NodeId) -> Closure {
    let graph = survey.graph;
    let body = graph.body(user);
    let mut found = Closure {
        pointer_caller: body.calls_by_pointer.then_some(user),
        // Without LLVM's own layout of LDS, a read waits for every copy into LDS, and not just for its own.
        suffers_when_open: body.copies_to_lds
            || survey.policy.closed_only(graph, user).is_some()
            || survey.policy.better_closed.contains(&user),
        ..Closure::default()
    };
    for used in graph.uses(user) {
        found.has_lds |= is_lds(graph, used);
        if is_dynamic_lds(graph, used) && graph.kind(user) == Kind::Function {
            found.dynamic_lds_user = Some(user);
        }
        match used.referent {
            Referent::Outside(name) if graph.outside[name].needs_object_linking => {
                found.object = Some(used.own)
            }
            Referent::Node(node) if graph.is_function(node) => {
                found.has_function_address |= used.reference.takes_address;
                if used.reference.calls == 0 {
                    continue;
                }
                if survey.forbids_clone(user, used, node) {
                    found.forbidden_callee = Some(node);
                } else if graph.kind(node) != Kind::Function {
                    // The call goes through an alias into the middle of a function.
                    found.pointer_caller = Some(user);
                }
            }
            _ => {}
        }
    }
    found
}

pub fn is_lds(graph: &Graph, used: Use) -> bool {
    graph.kind(graph.base(used.referent.node().unwrap_or(used.own))) == Kind::Lds
}

/// Dynamic LDS has no definition, or one of no size.
pub fn is_dynamic_lds(graph: &Graph, used: Use) -> bool {
    is_lds(graph, used) && used.referent.node().is_none_or(|node| graph.body(graph.base(node)).size == 0)
}
