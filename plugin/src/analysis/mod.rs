//! Works out what each kernel needs, between wild's symbol resolution and its layout:
//!
//! ```text
//! summary -> objects -> program -> call graph -> LDS layout -> resources -> checks
//! ```

pub mod blame;
pub mod call_graph;
mod calls;
mod comdat;
pub mod definitions;
pub mod explain;
pub mod kernels;
pub mod layout;
pub mod limits;
pub mod merged_note;
pub mod objects;
pub mod program;
mod references;
pub mod resources;
mod roles;
pub mod summary;
pub mod undefined;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::IdVec;
use crate::base::options::IndirectCalls;
use crate::model::KernelId;
use call_graph::CallGraph;
use layout::Layout;
use program::Program;
use resources::Resources;

pub struct Analysis<'a, 'data> {
    pub graph: CallGraph<'a, 'data>,
    pub layout: Layout<'data>,
    pub resources: IdVec<KernelId, Resources>,
}

/// An analysis is there even if a kernel is over a limit, since the report matters most then.
pub struct Verdict<'a, 'data> {
    pub analysis: Option<Analysis<'a, 'data>>,
    pub error: Option<Error>,
    pub warnings: Vec<String>,
}

pub fn run<'a, 'data>(program: &'a Program<'a, 'data>) -> Verdict<'a, 'data> {
    let indirect_calls = program.objects.options.indirect_calls();
    let verdict = attempt(program, indirect_calls);
    let is_excess =
        |it: &&Error| matches!(it.kind(), ErrorKind::ResourceLimit | ErrorKind::IncompatibleInputs);
    if let Some(excess) = verdict.error.as_ref().filter(is_excess)
        && indirect_calls == IndirectCalls::All
        && let mut typed @ Verdict { error: None, .. } = attempt(program, IndirectCalls::Typed)
    {
        typed.warnings.push(format!(
            "indirect calls are taken to reach only the functions of their own type, since otherwise {}\n  \
             a call through a cast or with an incomplete parameter type may get too few resources; \
             --indirect-calls=typed confirms that there is none",
            excess.messages()[0].lines().next().unwrap_or_default()
        ));
        return typed;
    }
    verdict
}

fn attempt<'a, 'data>(program: &'a Program<'a, 'data>, indirect_calls: IndirectCalls) -> Verdict<'a, 'data> {
    let mut warnings = Vec::new();
    match analyse(program, indirect_calls, &mut warnings) {
        Ok(analysis) => Verdict {
            error: limits::check(&analysis, &mut warnings).err(),
            analysis: Some(analysis),
            warnings,
        },
        Err(error) => Verdict { analysis: None, error: Some(error), warnings },
    }
}

fn analyse<'a, 'data>(
    program: &'a Program<'a, 'data>,
    indirect_calls: IndirectCalls,
    warnings: &mut Vec<String>,
) -> Result<Analysis<'a, 'data>> {
    let graph = CallGraph::new(program, indirect_calls);
    undefined::check(&graph, warnings)?;
    calls::check(&graph, warnings)?;
    let layout = Layout::new(&graph, warnings)?;
    let typed = graph.has_cycle_through_pointers().then(|| CallGraph::new(program, IndirectCalls::Typed));
    let resources = resources::add_up(&graph, typed.as_ref(), &layout);
    Ok(Analysis { graph, layout, resources })
}
