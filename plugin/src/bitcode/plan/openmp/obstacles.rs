//! What keeps an OpenMP program in one unit: a kernel's unit is closed, and holds no other kernel.

use super::runtime::kernel_described_by;
use crate::base::text::text;
use crate::bitcode::program::graph::{Demand, Graph, NodeId, Referent};
use crate::bitcode::program::summary::Kind;
use hashbrown::HashSet;

/// A clause such as "a.c uses OpenMP, and shares 'f' with an object".
pub fn obstacle(graph: &Graph) -> Option<String> {
    let mut kernels = HashSet::new();
    for node in graph.nodes.iter().filter(|node| node.symbol.kind == Kind::Kernel) {
        kernels.insert(node.symbol.name.as_slice());
    }
    let with_openmp = graph.modules.iter().find(|module| module.summary.uses_openmp)?.source();
    if graph.is_partial {
        return Some(format!("{with_openmp} uses OpenMP, and the link has -r"));
    }
    for (id, node) in graph.nodes.with_ids() {
        let is_linked = node.prevails || node.referent == Referent::Node(id);
        if node.symbol.body.is_some()
            && is_linked
            && let Some(what) = obstacle_in(graph, id, &kernels)
        {
            return Some(format!("the program uses OpenMP, and {} {what}", graph.source(id)));
        }
    }
    let objects = graph.objects;
    if objects.take_addresses || objects.call_by_pointer || objects.have_structors {
        return Some(format!(
            "{with_openmp} uses OpenMP, and an object has function pointers or constructors"
        ));
    }
    None
}

fn obstacle_in(graph: &Graph, user: NodeId, kernels: &HashSet<&[u8]>) -> Option<String> {
    let name = |node: NodeId| graph.nodes[node].symbol.name.as_slice();
    let base_kind = graph.kind(graph.base(user));
    if graph.nodes[user].demand.contains(Demand::BY_OBJECT) && matches!(base_kind, Kind::Function | Kind::Lds)
    {
        return Some(format!("shares '{}' with an object", text(name(user))));
    }
    if let Kind::Alias { is_plain } = graph.kind(user)
        && (!is_plain && base_kind == Kind::Function || base_kind == Kind::Lds)
    {
        return Some(format!("has the alias '{}', which cannot be cloned", text(name(user))));
    }
    for used in graph.uses(user) {
        match used.referent {
            Referent::Outside(outside) if graph.outside[outside].needs_object_linking => {
                return Some(format!("shares '{}' with an object", text(name(used.own))));
            }
            Referent::Outside(_) => {}
            Referent::Node(node) => {
                // The unit of another kernel would see the environment as it was before optimisation.
                let owner = kernel_described_by(graph, node).filter(|owner| kernels.contains(owner));
                let is_foreign = owner.is_some_and(|owner| !name(user).starts_with(owner));
                if is_foreign || graph.kind(node) == Kind::Kernel {
                    return Some(format!("refers to '{}' from outside its kernel", text(name(node))));
                }
            }
        }
    }
    None
}
