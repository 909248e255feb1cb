//! What the planner has to know of the OpenMP device runtime, and of the names that compilers give.

use crate::base::ids::IdVec;
use crate::bitcode::program::graph::{Demand, Graph, NodeId};
use crate::bitcode::program::summary::{Kind, Linkage};
use crate::model::walk::{Reached, reachable};
use bstr::ByteSlice as _;

/// Compilers call the runtime through functions with this prefix.
const ENTRY_PREFIX: &[u8] = b"__kmpc_";

/// OpenMPOpt adds calls to these when it turns a kernel to SPMD mode, or gives it its own state machine.
/// If one is not defined in the module, it leaves the kernel as it is, and says nothing.
const ADDED_BY_THE_OPTIMISER: [&[u8]; 7] = [
    b"__kmpc_barrier_simple_generic",
    b"__kmpc_barrier_simple_spmd",
    b"__kmpc_get_hardware_num_threads_in_block",
    b"__kmpc_get_hardware_thread_id_in_block",
    b"__kmpc_get_warp_size",
    b"__kmpc_kernel_end_parallel",
    b"__kmpc_kernel_parallel",
];

/// The host finds these variables by appending to a kernel's name, and launches the kernel as they say.
/// OpenMPOpt rewrites them to match the code. Only AMD's compilers have the last.
const ENVIRONMENT_SUFFIXES: [&[u8]; 4] =
    [b"_kernel_environment", b"_dynamic_environment", b"_exec_mode", b"_wg_size"];

/// One of these is in the name of each function that a compiler makes in order to hand it to the runtime:
/// a parallel region, a loop's body, a part of a task, or a step of a reduction or a `copyprivate`.
const OUTLINED_MARKS: [&[u8]; 2] = [b"_omp_outlined", b".omp"];
const OUTLINED_PREFIXES: [&[u8]; 3] = [b"__omp_offloading_", b"_omp_reduction_", b".red_"];
/// For a GPU, clang writes `_omp_task_dup$` where it would write `.omp_task_dup.` for the host.
const PREFIXES_WITH_DOLLARS: [&[u8]; 2] = [b"_omp", b"_red_"];
/// AMD's compilers hand these functions of the runtime back to it, for a reduction over teams.
const REDUCER_PREFIX: &[u8] = b"__kmpc_rfun_";

/// The host starts a server thread if it finds this variable. OpenMPOpt removes it once nothing refers to it.
const RPC_CLIENT: &[u8] = b"__llvm_rpc_client";

pub struct Runtime {
    /// The entry points, and what they use in their own modules. A module with kernels doesn't count, since the
    /// optimiser may have inlined the program's code into its copy of the runtime.
    code: Reached<NodeId>,
    added_by_the_optimiser: Vec<NodeId>,
}

impl Runtime {
    pub fn find(graph: &Graph) -> Self {
        let mut entry_points = Vec::new();
        let mut added_by_the_optimiser = Vec::new();
        let mut has_kernels = IdVec::filled(graph.modules.len(), false);
        for (id, node) in graph.nodes.with_ids() {
            has_kernels[node.module] |= node.symbol.kind == Kind::Kernel;
            if node.symbol.is_defined() && node.symbol.name.starts_with(ENTRY_PREFIX) {
                entry_points.push(id);
                if (node.prevails || node.symbol.is_local())
                    && ADDED_BY_THE_OPTIMISER.contains(&node.symbol.name.as_slice())
                {
                    added_by_the_optimiser.push(id);
                }
            }
        }
        entry_points.retain(|&entry_point| !has_kernels[graph.nodes[entry_point].module]);
        let code = reachable(entry_points, |user| {
            let module = graph.nodes[user].module;
            used_by(graph, user).filter(move |&used| graph.nodes[used].module == module)
        });
        Self { code, added_by_the_optimiser }
    }

    /// What a kernel's unit needs although nothing refers to it yet. A compiler that links the runtime into each
    /// file makes it local there.
    pub fn needed_later_by<'a>(
        &'a self,
        graph: &'a Graph,
        kernel: NodeId,
    ) -> impl Iterator<Item = NodeId> + 'a {
        let module = graph.nodes[kernel].module;
        let is_in_reach = move |&id: &NodeId| graph.nodes[id].prevails || graph.nodes[id].module == module;
        self.added_by_the_optimiser.iter().copied().filter(is_in_reach)
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.code.contains(node)
    }
}

pub fn used_by<'a>(graph: &'a Graph, user: NodeId) -> impl Iterator<Item = NodeId> + Clone + 'a {
    graph.used_nodes(user).map(|(_, used)| used)
}

/// The name of the kernel that a variable would describe.
pub fn kernel_described_by<'a>(graph: &Graph<'a>, variable: NodeId) -> Option<&'a [u8]> {
    let symbol = graph.nodes[variable].symbol;
    let kernel = ENVIRONMENT_SUFFIXES.iter().find_map(|suffix| symbol.name.strip_suffix(*suffix));
    kernel.filter(|_| matches!(symbol.kind, Kind::Variable | Kind::Constant))
}

/// Whether the output is to have an exported definition only if optimised code still uses it.
pub fn is_exported_if_used(graph: &Graph, node: NodeId) -> bool {
    let node = &graph.nodes[node];
    node.symbol.name == RPC_CLIENT
        && node.demand == Demand::EXPORTED
        && matches!(node.symbol.linkage, Linkage::External | Linkage::Weak)
}

/// Whether only the runtime gets the function's address, which thus doesn't outlive the kernel that takes it.
pub fn is_callback(graph: &Graph, function: NodeId) -> bool {
    let symbol = graph.nodes[function].symbol;
    let has_prefix = |prefix: &[u8]| symbol.name.starts_with(prefix);
    let is_outlined = OUTLINED_PREFIXES.into_iter().any(has_prefix)
        || PREFIXES_WITH_DOLLARS.into_iter().any(has_prefix) && symbol.name.contains(&b'$')
        || OUTLINED_MARKS.iter().any(|mark| symbol.name.contains_str(mark));
    symbol.is_local() && is_outlined || has_prefix(REDUCER_PREFIX)
}
