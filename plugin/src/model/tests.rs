//! Holds the graph and the allocators against a brute-force model, on seeded random programs.

use super::cycles::Doubt;
use super::dynamic::place_dynamic;
use super::graph::Components;
use super::needs::{Needs, Traits, propagate};
use super::place::{Placement, Shape, place};
use super::rows::Rows;
use super::usage::{Usage, UseGraph};
use super::{Callees, KernelId, Node, Slot};
use crate::base::ids::Id;
use crate::base::options::LdsLayout;
use fastrand::Rng;
use std::cmp::Reverse;
use std::collections::BTreeSet;

const SEEDS: u64 = 2000;
const NAMES: [&[u8]; 12] = [b"h", b"c", b"k", b"a", b"f", b"l", b"b", b"j", b"d", b"g", b"e", b"i"];

type Set = BTreeSet<usize>;

struct Program {
    callees: Vec<Set>,
    own: Vec<Needs>,
    uses: Vec<Set>,
    everywhere: Set,
    shapes: Vec<Shape<'static>>,
    kernels: Vec<usize>,
    reserved: Vec<u64>,
}

fn rows<Item: Id>(sets: &[Set]) -> Rows<Node, Item> {
    let mut rows = Rows::default();
    sets.iter().for_each(|set| _ = rows.push(set.iter().map(|&member| Item::new(member))));
    rows
}

impl Program {
    fn random(seed: u64, dynamic_percent: u32) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let functions = rng.usize(1..20);
        let variables = rng.usize(1..=NAMES.len());
        let kernels = rng.usize(1..=functions.min(6));
        let subset = |rng: &mut Rng, from: usize, to: usize| -> Set {
            (0..rng.usize(0..3)).filter(|_| from < to).map(|_| rng.usize(from..to)).collect()
        };
        // Most calls go downward, or the whole graph would be one cycle.
        let callees = (0..functions).map(|caller| {
            let lowest = if rng.u32(0..8) == 0 { 0 } else { kernels.max(caller + 1) };
            subset(rng, lowest, functions)
        });
        let callees = callees.collect();
        let needs = |rng: &mut Rng| Needs {
            sgprs: rng.u32(0..100),
            vgprs: rng.u32(0..256),
            agprs: rng.u32(0..256),
            traits: Traits::from_bits_retain(1 << rng.u32(0..8)) & Traits::all(),
            stack: rng.u64(0..1000),
        };
        let shape = |rng: &mut Rng, name| Shape {
            size: if rng.u32(0..100) < dynamic_percent { 0 } else { [3, 8, 8, 40, 64, 100][rng.usize(0..6)] },
            alignment: 1 << rng.u32(0..5),
            name,
        };
        Self {
            callees,
            own: (0..functions).map(|_| needs(rng)).collect(),
            uses: (0..functions).map(|_| subset(rng, 0, variables)).collect(),
            everywhere: if rng.u32(0..5) == 0 { subset(rng, 0, variables) } else { Set::new() },
            shapes: NAMES[..variables].iter().map(|name| shape(rng, name)).collect(),
            kernels: (0..kernels).collect(),
            reserved: (0..kernels).map(|_| if rng.u32(0..5) == 0 { rng.u64(1..50) } else { 0 }).collect(),
        }
    }

    /// By one call or more.
    fn called_from(&self, function: usize) -> Set {
        let mut reached = self.callees[function].clone();
        for _ in 0..self.callees.len() {
            reached =
                reached.iter().flat_map(|&caller| &self.callees[caller]).chain(&reached).copied().collect();
        }
        reached
    }

    fn reached_from(&self, function: usize) -> Set {
        &self.called_from(function) | &Set::from([function])
    }

    fn stack(&self, function: usize) -> u64 {
        let (cycle, below): (Set, Set) = self
            .reached_from(function)
            .iter()
            .partition(|&&other| self.reached_from(other).contains(&function));
        let direct =
            cycle.iter().flat_map(|&caller| &self.callees[caller]).filter(|callee| below.contains(callee));
        cycle.iter().map(|&member| self.own[member].stack).max().unwrap()
            + direct.map(|&callee| self.stack(callee)).max().unwrap_or(0)
    }

    fn used_by(&self, functions: &Set) -> Set {
        functions.iter().flat_map(|&function| &self.uses[function]).chain(&self.everywhere).copied().collect()
    }

    fn variables_by_kernel(&self) -> Vec<Set> {
        self.kernels.iter().map(|&kernel| self.used_by(&self.reached_from(kernel))).collect()
    }

    /// Tries each address in turn. Returns the sized variables' addresses, and the kernels' ends.
    fn model_placement(&self, layout: LdsLayout) -> (Vec<(usize, u64)>, Vec<u64>) {
        let used = self.variables_by_kernel();
        let users =
            |variable: usize| (0..used.len()).filter(|&kernel| used[kernel].contains(&variable)).collect();
        let mut order: Vec<(usize, Vec<usize>)> =
            (0..self.shapes.len()).map(|variable| (variable, users(variable))).collect();
        order.retain(|(variable, users)| self.shapes[*variable].size != 0 && !users.is_empty());
        order.sort_by_key(|(variable, users)| {
            let shape = self.shapes[*variable];
            (Reverse(users.len()), Reverse(shape.alignment), Reverse(shape.size), shape.name)
        });

        let mut taken: Vec<_> = self.reserved.iter().map(|&end| vec![(0, end)]).collect();
        let mut addresses = Vec::new();
        for (variable, users) in order {
            let Shape { size, alignment, .. } = self.shapes[variable];
            let is_free = |address: &u64| {
                users.iter().flat_map(|&kernel| &taken[kernel]).all(|&(start, end)| {
                    end <= *address || layout == LdsLayout::Packed && address + size <= start
                })
            };
            let address = (0..).step_by(alignment as usize).find(is_free).unwrap();
            users.iter().for_each(|&kernel| taken[kernel].push((address, address + size)));
            addresses.push((variable, address));
        }
        (addresses, taken.iter().map(|ranges| ranges.iter().map(|range| range.1).max().unwrap()).collect())
    }

    fn graph(&self) -> (Callees, Components<Node>) {
        let callees = rows(&self.callees);
        let components = Components::find(&callees, self.kernels.iter().map(|&kernel| Node::new(kernel)));
        (callees, components)
    }

    fn usage(&self) -> Usage {
        let (callees, components) = self.graph();
        let graph = UseGraph {
            callees: &callees,
            components: &components,
            roots: &self.kernels.iter().map(|&kernel| Some(Node::new(kernel))).collect(),
            uses: &rows(&self.uses),
            everywhere: &self.everywhere.iter().map(|&variable| Slot::new(variable)).collect::<Vec<_>>(),
            is_per_kernel: &self.shapes.iter().map(|shape| shape.size == 0).collect(),
        };
        Usage::find(&graph).unwrap()
    }

    fn placement(&self, layout: LdsLayout) -> Placement {
        let usage = self.usage();
        let shapes = self.shapes.clone().into();
        let mut placement = place(&shapes, &usage, &self.reserved.clone().into(), 0, layout);
        place_dynamic(&shapes, &usage, layout, &mut placement);
        placement
    }
}

#[test]
fn needs_add_up_over_everything_that_a_kernel_reaches() {
    for seed in 0..SEEDS / 4 {
        let program = Program::random(seed, 0);
        let (callees, components) = program.graph();
        let totals = propagate(&program.own.clone().into(), &callees, &components, &|_| Doubt::None);
        for &kernel in &program.kernels {
            let reached = program.reached_from(kernel);
            let most = |count: fn(&Needs) -> u32| {
                reached.iter().map(|&function| count(&program.own[function])).max()
            };
            let mut traits: Traits = reached.iter().map(|&function| program.own[function].traits).collect();
            if reached.iter().any(|function| program.called_from(*function).contains(function)) {
                traits |= Traits::CYCLE;
            }
            let expected = Needs {
                sgprs: most(|needs| needs.sgprs).unwrap(),
                vgprs: most(|needs| needs.vgprs).unwrap(),
                agprs: most(|needs| needs.agprs).unwrap(),
                traits,
                stack: program.stack(kernel),
            };
            assert_eq!(totals[components.of(Node::new(kernel))], expected, "seed {seed}");
        }
    }
}

#[test]
fn a_cycle_through_doubtful_calls_never_lowers_a_stack() {
    let mut raised = 0;
    for seed in 0..SEEDS / 4 {
        // Some nodes become junctions, which have no frame and can lead anywhere.
        let mut program = Program::random(seed, 0);
        let rng = &mut Rng::with_seed(seed);
        let count = program.callees.len();
        let mut doubts = vec![Doubt::None; count];
        for junction in (program.kernels.len()..count).filter(|node| node % 3 == 0) {
            doubts[junction] = if rng.bool() { Doubt::PointerOfType } else { Doubt::AnyPointer };
            program.own[junction].stack = 0;
            program.callees[junction].extend((0..3).map(|_| rng.usize(0..count)));
        }
        let (callees, components) = program.graph();
        let totals =
            propagate(&program.own.clone().into(), &callees, &components, &|node| doubts[node.index()]);
        let total = |kernel: usize| totals[components.of(Node::new(kernel))].stack;

        for &kernel in &program.kernels {
            let all_frames: u64 =
                program.reached_from(kernel).iter().map(|&node| program.own[node].stack).sum();
            assert!(total(kernel) <= all_frames, "seed {seed}");
        }
        // Take out ever more junctions.
        let with_all: Vec<u64> = program.kernels.iter().map(|&kernel| program.stack(kernel)).collect();
        for most_doubt in [Doubt::AnyPointer, Doubt::PointerOfType, Doubt::None] {
            for callees in &mut program.callees {
                callees.retain(|&callee| doubts[callee] <= most_doubt);
            }
            for &kernel in &program.kernels {
                assert!(total(kernel) >= program.stack(kernel), "seed {seed}, {most_doubt:?}");
                raised += u32::from(program.stack(kernel) > with_all[kernel]);
            }
        }
    }
    assert!(raised > 20, "the programs should have cycles that hide frames");
}

#[test]
fn a_kernel_uses_exactly_what_it_reaches() {
    for seed in 0..SEEDS {
        let program = Program::random(seed, 20);
        let usage = program.usage();
        for (kernel, expected) in (0..).zip(program.variables_by_kernel()) {
            assert_eq!(
                usage.of_kernel(KernelId::new(kernel)).map(Slot::index).collect::<Set>(),
                expected,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn both_allocators_give_the_models_addresses() {
    for (seed, layout) in (0..SEEDS).flat_map(|seed| [(seed, LdsLayout::Packed), (seed, LdsLayout::Frontier)])
    {
        let program = Program::random(seed, 0);
        let (placement, (addresses, ends)) = (program.placement(layout), program.model_placement(layout));
        assert_eq!(placement.ends.raw, ends, "seed {seed}, {layout:?}");
        for (variable, address) in addresses {
            assert_eq!(placement.addresses.raw[variable], address, "seed {seed}, {layout:?}");
        }
    }
}

#[test]
fn packing_never_makes_a_kernel_larger() {
    let mut smaller = 0;
    for seed in 0..SEEDS {
        let program = Program::random(seed, 0);
        let [packed, frontier] =
            [LdsLayout::Packed, LdsLayout::Frontier].map(|layout| program.placement(layout).ends.raw);
        assert!(packed.iter().zip(&frontier).all(|(packed, frontier)| packed <= frontier), "seed {seed}");
        smaller += u64::from(packed != frontier);
    }
    assert!(smaller > SEEDS / 10, "the programs should leave gaps to fill");
}

#[test]
fn dynamic_arrays_start_at_the_lowest_base_that_their_kernels_can_share() {
    for seed in 0..SEEDS {
        let program = Program::random(seed, 30);
        let dynamic = |set: Set| -> Set {
            set.into_iter().filter(|&variable| program.shapes[variable].size == 0).collect()
        };
        let all: Vec<_> = program.variables_by_kernel().into_iter().map(dynamic).collect();
        // A kernel that something calls is a device function too.
        let is_called = |function: usize| {
            program.kernels.iter().any(|&from| program.called_from(from).contains(&function))
        };
        let tying = program.kernels.iter().map(|&kernel| {
            let functions = program.reached_from(kernel).into_iter().filter(|&function| is_called(function));
            dynamic(program.used_by(&functions.collect()))
        });
        let tying: Vec<_> = tying.collect();

        let (placement, (_, fixed_ends)) =
            (program.placement(LdsLayout::Packed), program.model_placement(LdsLayout::Packed));
        for &kernel in &program.kernels {
            let mut group = Set::from([kernel]);
            for _ in &program.kernels {
                let is_tied =
                    |other: &usize| group.iter().any(|&member| !tying[member].is_disjoint(&tying[*other]));
                group = &group | &program.kernels.iter().copied().filter(is_tied).collect();
            }
            let alignment = group
                .iter()
                .flat_map(|&member| &all[member])
                .map(|&array| program.shapes[array].alignment)
                .max();
            let end = group.iter().map(|&member| fixed_ends[member]).max().unwrap();
            let base = end.next_multiple_of(alignment.unwrap_or(1));
            assert_eq!(placement.ends.raw[kernel], base, "seed {seed}");
            assert!(tying[kernel].iter().all(|&array| placement.addresses.raw[array] == base), "seed {seed}");
        }
    }
}
