//! Chooses the roots, which are the functions that have one home, and says which of them must be open.
//!
//! Kernels are roots, and so is any function whose address or name can be seen. All other functions are
//! cloned into the units that call them, except where the program is cut:
//!
//! - at a function that several roots need, and that is too large to clone;
//! - behind a function pointer;
//! - at each `noinline` function of a root that is open, or whose `noinline` callees are a wait;
//! - where the options forbid an import.
//!
//! LLVM cannot inline across a cut, so a caller imports the body wherever it might have. Each step is one
//! pass over the call graph. It keeps for each function only whether no root, one or several need it.

use super::estimate::{Estimates, is_code, is_importable_constant, is_never_inlined};
use super::policy::{Cutting, Policy};
use super::unit::{Linking, Reason};
use crate::base::ids::IdVec;
use crate::bitcode::program::graph::{Demand, Graph, NodeId, Referent, Use};
use crate::bitcode::program::summary::Kind;
use hashbrown::HashSet;

/// Who needs something.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Users<T> {
    None,
    One(T),
    Several,
}

impl<T: PartialEq> Users<T> {
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (users, Self::None) | (Self::None, users) => users,
            (first, second) if first == second => first,
            _ => Self::Several,
        }
    }
}

pub struct Cuts<'a> {
    graph: &'a Graph<'a>,
    estimates: &'a Estimates,
    policy: &'a Policy,
    /// Present for each root.
    pub linking: IdVec<NodeId, Option<Linking>>,
    /// Whether no unit but its home may have a clone.
    is_shared: IdVec<NodeId, bool>,
    /// For a function whose address only one kernel sees: that kernel, whose unit is its home.
    pub host: IdVec<NodeId, Option<NodeId>>,
    /// Whether objects or the options call for an open unit, whatever time it saves.
    pub must_be_open: bool,
}

/// What a unit gets of a function that it calls, and that is not at home in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Clone,
    /// The body, to inline. A call that stays goes to the function's home.
    Import,
    Declaration,
}

/// What a function can lead to without crossing a cut. Each `Option` holds an example.
#[derive(Clone, Copy, Default)]
struct Reach {
    object: Option<NodeId>,
    cut: Option<NodeId>,
    cut_with_import: Option<NodeId>,
    pointer_call: Option<NodeId>,
    /// A function that uses dynamic LDS, and such a function behind a call that may stay.
    dynamic_lds: Option<NodeId>,
    dynamic_lds_in_call: Option<NodeId>,
    /// A function's address, or a constant that holds addresses.
    has_addresses: bool,
    has_noinline: bool,
}

impl Reach {
    fn and(self, other: Self) -> Self {
        Self {
            object: self.object.or(other.object),
            cut: self.cut.or(other.cut),
            cut_with_import: self.cut_with_import.or(other.cut_with_import),
            pointer_call: self.pointer_call.or(other.pointer_call),
            dynamic_lds: self.dynamic_lds.or(other.dynamic_lds),
            dynamic_lds_in_call: self.dynamic_lds_in_call.or(other.dynamic_lds_in_call),
            has_addresses: self.has_addresses || other.has_addresses,
            has_noinline: self.has_noinline || other.has_noinline,
        }
    }
}

impl<'a> Cuts<'a> {
    /// A function that LTO may not inline is cloned if it has at most `limit` instructions.
    pub fn choose(graph: &'a Graph<'a>, estimates: &'a Estimates, policy: &'a Policy, limit: u64) -> Self {
        let count = graph.nodes.len();
        let (linking, is_shared, host) =
            (IdVec::filled(count, None), IdVec::filled(count, false), IdVec::filled(count, None));
        let mut cuts = Self { graph, estimates, policy, linking, is_shared, host, must_be_open: false };
        cuts.add_required_roots();
        if policy.cutting != Cutting::Nowhere {
            cuts.share_large_functions(limit);
        }
        cuts.must_be_open = cuts.open_roots();
        if !cuts.must_be_open && !cuts.does_opening_pay() {
            for linking in cuts.linking.iter_mut().flatten().filter(|it| **it != Linking::Closed) {
                *linking = Linking::Merged;
            }
        } else if policy.cutting != Cutting::Nowhere {
            cuts.cut_at_noinline();
            cuts.find_hosts();
        }
        cuts
    }

    pub fn roots(&self) -> impl Iterator<Item = (NodeId, Linking)> + '_ {
        self.estimates.live.iter().filter_map(|&node| Some((node, self.linking[node]?)))
    }

    /// For a direct call in a unit that is linked in this way.
    pub fn access(&self, linking: Linking, caller: NodeId, call: Use, callee: NodeId) -> Access {
        let is_cut_at_noinline = matches!(linking, Linking::Open(_))
            && matches!(self.linking[callee], Some(Linking::Open(_)))
            && is_never_inlined(self.graph, callee);
        if is_cut_at_noinline || self.forbids_import(caller, call, callee) {
            Access::Declaration
        } else if !self.is_shared[callee] {
            Access::Clone
        } else if self.estimates.may_be_inlined(self.graph, call.reference, callee) {
            Access::Import
        } else {
            Access::Declaration
        }
    }

    /// A file's own copy of an inline function is no import.
    pub fn forbids_import(&self, user: NodeId, used: Use, function: NodeId) -> bool {
        let (nodes, module) = (&self.graph.nodes, self.graph.nodes[function].module);
        let has_own_copy = nodes[used.own].symbol.body.is_some() && nodes[used.own].symbol.is_odr();
        self.policy.is_never_imported[module] && nodes[user].module != module && !has_own_copy
            || self.graph.is_interposable(function)
    }

    fn add_required_roots(&mut self) {
        let (graph, estimates) = (self.graph, self.estimates);
        let has_identity = |&&node: &&NodeId| {
            estimates.nodes[node].is_address_taken || matches!(graph.kind(node), Kind::Alias { .. })
        };
        for &node in estimates.demanded.iter().chain(estimates.live.iter().filter(has_identity)) {
            if is_code(graph, graph.base(node)) {
                self.linking[graph.base(node)] = Some(Linking::Closed);
            }
        }
        for &caller in &estimates.live {
            for (call, callee) in graph.used_nodes(caller).filter(|(it, _)| it.reference.calls != 0) {
                if graph.is_function(callee) && self.forbids_import(caller, call, callee) {
                    self.linking[graph.base(callee)] = Some(Linking::Open(Reason::IsCalled(callee)));
                }
            }
        }
    }

    /// Goes from callers to callees.
    fn share_large_functions(&mut self, limit: u64) {
        let (graph, estimates) = (self.graph, self.estimates);
        let mut users = IdVec::filled(graph.nodes.len(), Users::None);
        for (_, members) in estimates.components.members.iter().rev() {
            let (mut needed_by, mut work) = (Users::None, 0);
            for &member in members {
                needed_by = needed_by
                    .and(users[member])
                    .and(self.linking[member].map_or(Users::None, |_| Users::One(member)));
                work += if estimates.nodes[member].is_cheap_to_clone() {
                    0
                } else {
                    estimates.nodes[member].work
                };
            }
            if needed_by == Users::Several && work > limit {
                for &member in members {
                    self.is_shared[member] = true;
                    self.linking[member] = Some(Linking::Open(Reason::IsCalled(member)));
                }
                if let [only] = members {
                    needed_by = Users::One(*only);
                }
            }
            for &caller in members {
                for (call, callee) in graph.used_nodes(caller).filter(|(it, _)| it.reference.calls != 0) {
                    if !self.forbids_import(caller, call, callee) {
                        users[callee] = users[callee].and(needed_by);
                    }
                }
            }
        }
    }

    /// Goes from callees to callers.
    fn find_reach(&self) -> IdVec<NodeId, Reach> {
        let graph = self.graph;
        let mut reach = IdVec::filled(graph.nodes.len(), Reach::default());
        for (_, members) in self.estimates.components.members.iter() {
            let mut all = Reach::default();
            for &user in members {
                all.pointer_call = all.pointer_call.or(graph.body(user).calls_by_pointer.then_some(user));
                for used in graph.uses(user) {
                    all = all.and(self.reach_of_use(user, used, &reach));
                }
            }
            members.iter().for_each(|&member| reach[member] = all);
        }
        reach
    }

    fn reach_of_use(&self, user: NodeId, used: Use, reach: &IdVec<NodeId, Reach>) -> Reach {
        let (graph, mut found) = (self.graph, Reach::default());
        let node = match used.referent {
            Referent::Node(node) => node,
            Referent::Outside(name) => {
                found.object = graph.outside[name].needs_object_linking.then_some(used.own);
                found.dynamic_lds = (graph.kind(used.own) == Kind::Lds).then_some(user);
                return found;
            }
        };
        if used.reference.calls != 0 && graph.is_function(node) {
            match self.access(Linking::Closed, user, used, node) {
                Access::Import => found.cut_with_import = Some(node),
                Access::Clone if graph.kind(node) == Kind::Function => {
                    found = reach[node];
                    if !self.estimates.nodes[node].is_inlined {
                        found.dynamic_lds_in_call = found.dynamic_lds;
                    }
                    found.has_noinline |= is_never_inlined(graph, node);
                }
                // The call goes through an alias into the middle of a function.
                Access::Clone => found.pointer_call = Some(user),
                Access::Declaration => found.cut = Some(node),
            }
        }
        found.has_addresses |= used.reference.takes_address && graph.is_function(node)
            || is_importable_constant(graph, node) && !graph.body(node).references.is_empty();
        found
    }

    /// Says why each root would be open. Returns whether that is more than a matter of time.
    fn open_roots(&mut self) -> bool {
        let (graph, estimates, reach) = (self.graph, self.estimates, self.find_reach());
        let objects_call = graph.objects.call_by_pointer || graph.is_partial;
        let objects_offer = graph.objects.take_addresses || graph.is_partial;
        let is_any_pointer_called = estimates.live.iter().any(|&it| reach[it].pointer_call.is_some());
        let is_any_address_taken = estimates.live.iter().any(|&it| estimates.nodes[it].is_address_taken);
        let mut is_called_by_object = HashSet::new();
        for &node in estimates.demanded.iter().filter(|&&it| graph.is_function(it)) {
            if graph.nodes[node].demand.contains(Demand::BY_OBJECT) {
                is_called_by_object.insert(graph.base(node));
            }
        }

        let distrusts_llvm = self.policy.mislays_lds && self.policy.cutting == Cutting::WhereItPays;
        let mut must_be_open = distrusts_llvm && is_any_pointer_called && self.is_lds_behind_a_pointer();
        for (root, linking) in self.roots().collect::<Vec<_>>() {
            let (reach, is_taken) = (reach[root], estimates.nodes[root].is_address_taken);
            let forced = (is_called_by_object.contains(&root).then_some(Reason::IsCalledByObject(root)))
                .or((is_taken && objects_call).then_some(Reason::IsPointedTo(root)))
                .or(reach.object.map(Reason::UsesObject))
                .or(reach.dynamic_lds_in_call.filter(|_| distrusts_llvm).map(Reason::UsesDynamicLds))
                .or(if objects_offer { reach.pointer_call.map(Reason::CallsByPointer) } else { None });
            must_be_open |= forced.is_some() || linking != Linking::Closed && !self.is_shared[root];

            let pointer_call =
                if is_any_address_taken { reach.pointer_call.map(Reason::CallsByPointer) } else { None };
            let certain = (forced.or(linking.reason()))
                .or((is_taken && is_any_pointer_called).then_some(Reason::IsPointedTo(root)))
                .or(reach.cut.map(Reason::Calls))
                .or_else(|| (reach.has_noinline && self.waits(root)).then_some(Reason::Waits(root)));
            let doubtful = pointer_call.or(reach.cut_with_import.map(Reason::Calls));
            let may_be_resolved = graph.kind(root) == Kind::Kernel
                && (pointer_call.is_none() || reach.has_addresses || reach.cut_with_import.is_some());
            self.linking[root] = Some(match (certain, doubtful) {
                (Some(reason), _) => Linking::Open(reason),
                (None, Some(reason)) if may_be_resolved => Linking::Tentative(reason),
                (None, Some(reason)) => Linking::Open(reason),
                (None, None) => Linking::Closed,
            });
        }
        must_be_open
    }

    fn is_lds_behind_a_pointer(&self) -> bool {
        let (graph, estimates) = (self.graph, self.estimates);
        let mut pending: Vec<_> =
            estimates.live.iter().copied().filter(|&it| estimates.nodes[it].is_address_taken).collect();
        let mut seen: HashSet<_> = pending.iter().copied().collect();
        while let Some(function) = pending.pop() {
            if graph.uses(function).any(|it| graph.kind(graph.base(it.own)) == Kind::Lds) {
                return true;
            }
            pending.extend(estimates.callees.row(function).iter().filter(|&&it| seen.insert(it)));
        }
        false
    }

    /// Whether the code that LLVM cannot inline into a root is much work.
    fn waits(&self, root: NodeId) -> bool {
        if matches!(self.policy.cutting, Cutting::Nowhere | Cutting::IntoClosedUnits) {
            return false;
        }
        let (mut seen, mut work) = (HashSet::new(), 0);
        let mut pending = vec![(root, false)];
        while let Some((function, is_apart)) = pending.pop() {
            if is_apart && !self.estimates.nodes[function].is_inlined {
                work += self.estimates.cost(function);
                if work >= self.policy.noticeable_work() {
                    return true;
                }
            }
            for &callee in self.estimates.callees.row(function) {
                let next = (callee, is_apart || is_never_inlined(self.graph, callee));
                if seen.insert(next) {
                    pending.push(next);
                }
            }
        }
        false
    }

    /// Whether all that would be open is too much work to be one closed unit.
    fn does_opening_pay(&self) -> bool {
        if matches!(self.policy.cutting, Cutting::Nowhere | Cutting::IntoClosedUnits) {
            return false;
        }
        let mut pending: Vec<_> =
            self.roots().filter(|(_, it)| *it != Linking::Closed).map(|(root, _)| root).collect();
        let (mut seen, mut work): (HashSet<_>, _) = (pending.iter().copied().collect(), 0);
        while let Some(function) = pending.pop() {
            if !self.estimates.nodes[function].is_inlined || self.linking[function].is_some() {
                work += self.estimates.cost(function);
            }
            pending.extend(self.estimates.callees.row(function).iter().filter(|&&it| seen.insert(it)));
        }
        work >= self.policy.noticeable_work()
    }

    /// A unit that is open anyway loses little by calling its `noinline` functions in other units.
    fn cut_at_noinline(&mut self) {
        let is_open = |(_, linking): &(NodeId, Linking)| matches!(linking, Linking::Open(_));
        let mut pending: Vec<_> = self.roots().filter(is_open).map(|(root, _)| root).collect();
        let mut seen: HashSet<_> = pending.iter().copied().collect();
        while let Some(caller) = pending.pop() {
            for &callee in self.estimates.callees.row(caller).iter().filter(|&&it| seen.insert(it)) {
                if is_never_inlined(self.graph, callee) {
                    self.linking[callee] = Some(Linking::Open(Reason::IsCalled(callee)));
                }
                pending.push(callee);
            }
        }
    }

    /// LTO inlines a callback or a virtual function of any size if only one call is left of it. So one whose
    /// address only one kernel sees is kept in that kernel's unit, unless it is in a table that is indexed.
    fn find_hosts(&mut self) {
        let (graph, estimates) = (self.graph, self.estimates);
        let mut viewers = IdVec::filled(graph.nodes.len(), Users::None);
        let mut pending = Vec::new();
        for &node in &estimates.demanded {
            let is_host = matches!(self.linking[node], Some(Linking::Tentative(Reason::CallsByPointer(_))));
            viewers[node] = if is_host { Users::One(node) } else { Users::Several };
            pending.push(node);
        }
        while let Some(user) = pending.pop() {
            for (used, node) in graph.used_nodes(user) {
                let is_opaque = match graph.kind(node) {
                    Kind::Function => self.is_shared[node] || self.forbids_import(user, used, node),
                    _ => !is_importable_constant(graph, node) || estimates.nodes[node].is_indexed,
                };
                let all = viewers[node].and(if is_opaque { Users::Several } else { viewers[user] });
                if std::mem::replace(&mut viewers[node], all) != all {
                    pending.push(node);
                }
            }
        }
        for &node in &estimates.live {
            if let (Some(Linking::Open(Reason::IsPointedTo(_))), Users::One(kernel)) =
                (self.linking[node], viewers[node])
                && !is_never_inlined(graph, node)
            {
                self.host[node] = Some(kernel);
            }
        }
    }
}
