//! What a link has to tell, whether or not it succeeds.

use super::listings::Listed;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::Result;
use crate::base::options::Options;
use crate::report::{Baseline, LinkReport};

#[derive(Default)]
pub struct Findings {
    pub diagnostics: Diagnostics,
    pub report: Option<LinkReport>,
    pub baseline: Option<Baseline>,
    /// The GPU with its features, as far as the link has got to know it.
    pub target: Option<String>,
    /// No input was bitcode or had records, so there was nothing to compile or to add up.
    pub has_only_finished_objects: bool,
    pub listed: Listed,
}

impl Findings {
    /// What `{gpu}` stands for. The command line comes first, since a link can fail before it has read any input.
    pub fn gpu_in_paths(&self, options: &Options) -> String {
        let Some(mut id) = options.codegen.gpu.clone() else {
            return self.target.clone().unwrap_or("unknown".into());
        };
        for mode in ["sramecc", "xnack"] {
            if let Some(feature) =
                options.codegen.features.iter().rfind(|feature| feature.get(1..) == Some(mode))
            {
                id += &format!(":{mode}{}", &feature[..1]);
            }
        }
        id
    }

    /// Does nothing until the target is known, or once the baseline has been read.
    pub fn read_baseline(&mut self, options: &Options) -> Result {
        if let (Some(path), Some(target), None) = (&options.report.baseline, &self.target, &self.baseline) {
            let baseline = Baseline::read(&options.expand(path, &self.gpu_in_paths(options)), options)?;
            baseline.check_gpu(target)?;
            self.baseline = Some(baseline);
        }
        Ok(())
    }
}
