//! Small programs whose plans are known, and random ones that are checked against plain graph searches.

use super::{Cutting, Linking, Policy, Unit, make};
use crate::base::ids::Id as _;
use crate::base::ids::InputId;
use crate::bitcode::program::graph::{Demand, Graph, Module, NodeId, Outside, Referent, stable_hash};
use crate::bitcode::program::recipe::Role;
use crate::bitcode::program::summary::{Body, Inlining, Kind, Linkage, ModuleSummary, Reference, Symbol};
use std::collections::BTreeSet;

const SMALL: u64 = 10;
const HUGE: u64 = 50_000;

/// `uses` names symbols. One that starts with `&` has its address taken, one that ends in `(1)` is
/// called with a constant, and `*` is a call through a pointer.
#[derive(Clone)]
struct Definition {
    file: usize,
    name: String,
    kind: Kind,
    linkage: Linkage,
    size: u64,
    inlining: Inlining,
    uses: String,
}

fn define(file: usize, name: &str, kind: Kind, size: u64, uses: &str) -> Definition {
    Definition {
        file,
        name: name.into(),
        kind,
        linkage: Linkage::External,
        size,
        inlining: Inlining::Allowed,
        uses: uses.into(),
    }
}

fn name_in(used: &str) -> &str {
    used.trim_start_matches('&').trim_end_matches("(1)")
}

fn noinline(file: usize, name: &str, size: u64, uses: &str) -> Definition {
    Definition { inlining: Inlining::Never, ..define(file, name, Kind::Function, size, uses) }
}

/// Every module declares every name.
fn modules(definitions: &[Definition]) -> Vec<Module> {
    let mut names = BTreeSet::new();
    for definition in definitions {
        names.insert(definition.name.as_str());
        names.extend(definition.uses.split_whitespace().filter(|&used| used != "*").map(name_in));
    }
    let last_file = definitions.iter().map(|definition| definition.file).max().unwrap_or(0);
    let mut modules = Vec::new();
    for file in 0..=last_file {
        let source = format!("{file}.hip");
        let symbols = names.iter().map(|name| symbol(definitions, &names, file, name)).collect();
        modules.push(Module {
            hash: blake3::hash(source.as_bytes()),
            summary: ModuleSummary { source: source.clone(), symbols, ..ModuleSummary::default() },
            input: source,
            id: InputId::new(file),
            producer: String::new(),
            bitcode: Vec::new(),
        });
    }
    modules
}

/// What one file has under a name.
fn symbol(definitions: &[Definition], names: &BTreeSet<&str>, file: usize, name: &str) -> Symbol {
    let mut symbol =
        Symbol { name: name.into(), kind: Kind::Function, linkage: Linkage::External, ..Symbol::default() };
    for definition in definitions.iter().filter(|definition| definition.name == name) {
        symbol.kind = definition.kind;
        if definition.file == file {
            symbol.linkage = definition.linkage;
            symbol.body = Some(Body {
                size: definition.size,
                references: definition
                    .uses
                    .split_whitespace()
                    .filter_map(|used| reference(names, used))
                    .collect(),
                calls_by_pointer: definition.uses.contains('*'),
                inlining: definition.inlining,
                ..Body::default()
            });
        }
    }
    symbol
}

fn reference(names: &BTreeSet<&str>, used: &str) -> Option<Reference> {
    let takes_address = used.starts_with('&');
    let passes_constant = used.ends_with("(1)");
    Some(Reference {
        symbol: names.iter().position(|&name| name == name_in(used))? as u32,
        calls: (!takes_address).into(),
        takes_address,
        may_write: takes_address,
        known_arguments: passes_constant.into(),
        passes_constant,
        ..Reference::default()
    })
}

/// The first strong definition wins, or else the first. A name with none is a function of an object.
fn resolved(modules: &[Module]) -> Graph<'_> {
    let mut graph = Graph::new(modules.iter().collect(), false);
    for (index, symbol) in (0..).zip(&modules[0].summary.symbols) {
        let namesakes: Vec<_> = graph.modules.ids().map(|module| graph.node(module, index)).collect();
        let defined = namesakes.iter().copied().filter(|&node| graph.nodes[node].symbol.is_defined());
        let referent = match defined.min_by_key(|&node| graph.nodes[node].symbol.linkage != Linkage::External)
        {
            Some(winner) => {
                graph.nodes[winner].prevails = true;
                Referent::Node(winner)
            }
            None => Referent::Outside(
                graph.outside.push(Outside { name: symbol.name.clone(), needs_object_linking: true }),
            ),
        };
        for node in namesakes {
            graph.nodes[node].referent = referent;
        }
    }
    graph
}

/// Every trial fails, since nothing here is optimised.
fn plan(graph: &Graph, cutting: Cutting, imports: bool) -> Vec<Unit> {
    make(
        graph,
        &Policy {
            cutting,
            is_never_imported: graph.modules.iter().map(|_| !imports).collect(),
            optimises: true,
            mislays_lds: false,
            relocates_barriers: true,
            failed_trials: graph.nodes.ids().collect(),
            better_closed: Default::default(),
        },
    )
}

/// Each unit as its linking and its definitions, such as `open: k@0 ~f@1`, where `~` marks an import.
fn outline(graph: &Graph) -> BTreeSet<String> {
    let describe = |unit: &Unit| {
        let mut names = BTreeSet::new();
        for (entry, symbol) in
            unit.entries.iter().zip(&unit.recipe.symbols).filter(|(entry, _)| entry.is_definition())
        {
            let node = &graph.nodes[entry.node];
            let mark = if matches!(symbol.role, Role::Imported(_)) { "~" } else { "" };
            names.insert(format!(
                "{mark}{}@{}",
                String::from_utf8_lossy(&node.symbol.name),
                node.module.index()
            ));
        }
        let linking = if unit.linking.reason().is_some() { "open" } else { "closed" };
        format!("{linking}: {}", Vec::from_iter(names).join(" "))
    };
    plan(graph, Cutting::WhereItPays, true).iter().map(describe).collect()
}

#[track_caller]
fn check(definitions: &[Definition], expected: &[&str]) {
    assert_eq!(
        outline(&resolved(&modules(definitions))),
        expected.iter().map(|unit| unit.to_string()).collect()
    );
}

/// Each is heavy enough for a unit of its own.
fn with_two_kernels(uses: &str, others: &[Definition]) -> Vec<Definition> {
    [&[define(0, "a", Kind::Kernel, HUGE, uses), define(1, "b", Kind::Kernel, HUGE, uses)], others].concat()
}

#[test]
fn a_small_callee_is_cloned_and_a_huge_one_is_shared() {
    let small = define(2, "f", Kind::Function, SMALL, "");
    check(&with_two_kernels("f", std::slice::from_ref(&small)), &["closed: a@0 f@2", "closed: b@1 f@2"]);
    check(
        &with_two_kernels("f", &[Definition { size: HUGE, ..small }]),
        &["open: a@0", "open: b@1", "open: f@2"],
    );
}

#[test]
fn a_kernel_is_opened_only_for_callees_that_take_seconds() {
    check(&with_two_kernels("f", &[noinline(2, "f", 5000, "")]), &["closed: a@0 f@2", "closed: b@1 f@2"]);
    let callees = [noinline(2, "f", 10 * HUGE, "small"), noinline(2, "small", SMALL, "")];
    check(
        &with_two_kernels("f small", &callees),
        &["open: a@0 small@2", "open: b@1 small@2", "open: f@2 small@2"],
    );
}

#[test]
fn kernels_stay_together_beside_a_callee_that_would_be_costly_to_clone() {
    let kernel = |file, name| define(file, name, Kind::Kernel, 2000, "f");
    check(&[kernel(0, "a"), kernel(1, "b"), noinline(2, "f", 5000, "")], &["closed: a@0 b@1 f@2"]);
    check(
        &[kernel(0, "a"), kernel(1, "b"), noinline(2, "f", SMALL, "")],
        &["closed: a@0 f@2", "closed: b@1 f@2"],
    );
}

#[test]
fn a_callee_that_always_gets_a_constant_stays_with_its_callers() {
    let kernel = |file, name, uses| define(file, name, Kind::Kernel, 10 * HUGE, uses);
    let callee = noinline(2, "f", HUGE, "");
    check(
        &[kernel(0, "a", "f(1)"), kernel(1, "b", "f(1)"), callee.clone()],
        &["closed: a@0 f@2", "closed: b@1 f@2"],
    );
    check(&[kernel(0, "a", "f(1)"), kernel(1, "b", "f"), callee], &["open: a@0", "open: b@1", "open: f@2"]);
}

#[test]
fn a_kernel_that_would_share_dynamic_lds_with_a_larger_one_stays_closed() {
    let program = [
        define(0, "a", Kind::Kernel, 2 * HUGE, "f &tile"),
        define(1, "b", Kind::Kernel, HUGE, "f"),
        noinline(2, "f", HUGE, "&pool"),
        define(2, "pool", Kind::Lds, 0, ""),
        define(0, "tile", Kind::Lds, 48_000, ""),
    ];
    check(&program, &["open: a@0 tile@0", "closed: b@1 f@2 pool@2", "open: f@2 pool@2"]);
}

#[test]
fn a_large_table_of_functions_is_cut_off_from_its_kernels() {
    let program = [
        define(0, "a", Kind::Kernel, SMALL, "* &table"),
        define(1, "table", Kind::Variable, 16, "&f &g"),
        define(1, "f", Kind::Function, HUGE, ""),
        define(1, "g", Kind::Function, HUGE, ""),
    ];
    check(&program, &["open: a@0 table@1", "open: f@1", "open: g@1"]);
}

#[test]
fn small_kernels_share_a_unit_and_their_pointers_keep_it_closed() {
    let program = [
        define(0, "a", Kind::Kernel, SMALL, "*"),
        define(1, "b", Kind::Kernel, SMALL, "* &v"),
        define(1, "v", Kind::Variable, SMALL, "&f"),
        define(2, "f", Kind::Function, SMALL, ""),
    ];
    check(&program, &["closed: a@0 b@1 f@2 v@1"]);
}

#[test]
fn a_constant_has_one_home_and_its_users_see_its_value() {
    let constant = define(2, "c", Kind::Constant, SMALL, "");
    check(
        &with_two_kernels("&c", std::slice::from_ref(&constant)),
        &["closed: a@0 ~c@2", "closed: b@1 ~c@2", "closed: c@2"],
    );
    check(
        &with_two_kernels("&c", &[Definition { size: 40 << 20, ..constant }]),
        &["closed: a@0", "closed: b@1", "closed: c@2"],
    );
}

#[test]
fn only_the_prevailing_copy_of_a_weak_or_inline_function_is_compiled() {
    let copy = |file, linkage| Definition { linkage, ..define(file, "f", Kind::Function, SMALL, "") };
    check(
        &with_two_kernels("f", &[copy(0, Linkage::Weak), copy(2, Linkage::External)]),
        &["closed: a@0 f@2", "closed: b@1 f@2"],
    );
    check(
        &with_two_kernels("f", &[copy(0, Linkage::LinkOnceOdr), copy(1, Linkage::LinkOnceOdr)]),
        &["closed: a@0 f@0", "closed: b@1 f@0"],
    );
}

#[test]
fn an_alias_is_at_home_with_its_body() {
    let alias = define(2, "alias", Kind::Alias { is_plain: false }, 0, "&v");
    check(
        &with_two_kernels("&alias", &[alias, define(2, "v", Kind::Variable, SMALL, "")]),
        &["closed: a@0", "closed: alias@2 v@2", "closed: b@1"],
    );
}

#[test]
fn only_what_shares_code_with_an_object_is_open() {
    let program = [
        define(0, "a", Kind::Kernel, SMALL, "in_object"),
        define(1, "b", Kind::Kernel, SMALL, ""),
        define(2, "f", Kind::Function, SMALL, ""),
    ];
    check(&program, &["open: a@0", "closed: b@1"]);
    let modules = modules(&program);
    let mut graph = resolved(&modules);
    for node in graph.nodes.iter_mut().filter(|node| node.prevails && node.symbol.name == b"f") {
        node.demand = Demand::BY_OBJECT;
    }
    assert_eq!(outline(&graph), ["open: a@0", "open: f@2", "closed: b@1"].map(str::to_owned).into());
}

fn random_program(seed: u64) -> Vec<Definition> {
    const KINDS: [Kind; 7] = [
        Kind::Kernel,
        Kind::Function,
        Kind::Function,
        Kind::Function,
        Kind::Variable,
        Kind::Constant,
        Kind::Lds,
    ];
    const SYMBOLS: u64 = 35;
    let mut count = 0_u64;
    let mut below = |limit: u64| {
        count += 1;
        stable_hash(&[&seed.to_le_bytes(), &count.to_le_bytes()]) % limit
    };
    let kind_of = |index: u64| KINDS[index as usize % KINDS.len()];
    let mut definition = |index| {
        let kind = kind_of(index);
        let mut uses = Vec::new();
        let is_code = matches!(kind, Kind::Kernel | Kind::Function);
        for target in (0..below(4)).map(|_| below(SYMBOLS)).collect::<BTreeSet<_>>() {
            if kind != Kind::Lds
                && kind_of(target) != Kind::Kernel
                && (is_code || kind_of(target) != Kind::Lds)
            {
                let is_call = is_code && kind_of(target) == Kind::Function && below(8) != 0;
                uses.push(format!("{}s{target}", if is_call { "" } else { "&" }));
            }
        }
        uses.extend((is_code && below(12) == 0).then(|| "*".into()));
        let inlining = if below(4) == 0 { Inlining::Never } else { Inlining::Allowed };
        Definition {
            inlining,
            ..define(
                below(6) as usize,
                &format!("s{index}"),
                kind,
                [SMALL, 500, 9000][below(3) as usize],
                &uses.join(" "),
            )
        }
    };
    (0..SYMBOLS).map(&mut definition).collect()
}

fn reached(
    graph: &Graph,
    roots: impl Iterator<Item = NodeId>,
    follows: impl Fn(Reference, NodeId) -> bool,
) -> BTreeSet<NodeId> {
    let mut found = BTreeSet::new();
    let mut pending = Vec::from_iter(roots);
    while let Some(node) = pending.pop() {
        if found.insert(node) {
            pending.extend(
                graph
                    .used_nodes(node)
                    .filter(|(used, node)| follows(used.reference, *node))
                    .map(|(_, node)| node),
            );
        }
    }
    found
}

#[test]
fn units_hold_what_is_live_and_closed_ones_hold_all_that_they_can_run() {
    let mut closed = 0;
    let mut open = 0;
    for seed in 0..300 {
        let modules = modules(&random_program(seed));
        let graph = resolved(&modules);
        let kernels =
            graph.nodes.ids().filter(|&node| graph.nodes[node].prevails && graph.kind(node) == Kind::Kernel);
        let live = reached(&graph, kernels, |_, _| true);
        let uses = live
            .iter()
            .flat_map(|&node| graph.used_nodes(node))
            .filter(|(used, _)| used.reference.takes_address);
        let taken: BTreeSet<_> = uses.map(|(_, node)| node).filter(|&node| graph.is_function(node)).collect();

        for (cutting, imports) in [
            (Cutting::WhereRequired, true),
            (Cutting::WhereItPays, true),
            (Cutting::WhereItPays, false),
            (Cutting::Everywhere, true),
        ] {
            let units = plan(&graph, cutting, imports);
            assert_eq!(
                units.iter().flat_map(Unit::definitions).collect::<BTreeSet<_>>(),
                live,
                "seed {seed}"
            );
            // Whatever has an identity has one home.
            for node in live.iter().filter(|node| {
                taken.contains(node) || !matches!(graph.kind(**node), Kind::Function | Kind::Lds)
            }) {
                assert_eq!(
                    units.iter().flat_map(|unit| &unit.roots).filter(|(root, _)| root == node).count(),
                    1,
                    "seed {seed}"
                );
            }
            for unit in &units {
                let is_closed = matches!(unit.linking, Linking::Closed | Linking::Merged);
                assert!(is_closed || cutting != Cutting::WhereRequired, "seed {seed}");
                *(if is_closed { &mut closed } else { &mut open }) += 1;
                let follows =
                    |reference: Reference, node| reference.calls != 0 || graph.kind(node) == Kind::Lds;
                let mut needed = reached(&graph, unit.roots.iter().map(|(root, _)| *root), follows);
                if needed.iter().any(|&node| graph.body(node).calls_by_pointer) {
                    needed.extend(&taken);
                }
                assert!(!is_closed || needed.is_subset(&unit.definitions().collect()), "seed {seed}");
            }
        }
    }
    assert!(closed > 1000 && open > 1000);
}
