//! The route without libLLVM: a code generator such as `llc` compiles each module whole, for object
//! linking. Nothing is pruned, and nothing is inlined across modules.

mod generator;

use super::Messages;
use super::cache::Store;
use super::graph::Module;
use super::progress::Progress;
use crate::base::codegen::{Codegen, Emit, path_from_environment};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::files;
use crate::base::jobs::Jobs;
use crate::base::options::Options;
use generator::Generator;

/// Whether the user has chosen this route.
pub fn is_named(codegen: &Codegen) -> bool {
    codegen.program.is_some() || path_from_environment(generator::ENVIRONMENT_VARIABLE).is_some()
}

/// Returns an object for each module. `no_llvm` says why libLLVM is not used, if it was tried.
pub fn compile(
    modules: &[Module],
    options: &Options,
    jobs: &Jobs,
    store: &Store,
    messages: &mut Messages,
    no_llvm: Option<String>,
) -> Result<Vec<Vec<u8>>> {
    let codegen = &options.codegen;
    let generator = Generator::find(codegen).map_err(|problem| {
        let start = no_llvm.as_ref().map_or_else(
            || format!("{} is LLVM bitcode, but", modules[0].input),
            |it| format!("{it}\n  nor can it be compiled without libLLVM:"),
        );
        Error::new(ErrorKind::Codegen, format!("{start} {problem}"))
    })?;
    if codegen.emit != Emit::Objects {
        let message = "--lto-emit-asm and --lto-emit-llvm need libLLVM; name one with --llvm=PATH";
        return Err(Error::new(ErrorKind::Usage, message));
    }
    messages.warn_of_unsupported_options(codegen);

    // The largest go first, so that the link doesn't end up waiting for one of them alone.
    let mut order: Vec<_> = modules.iter().enumerate().collect();
    order.sort_by_key(|(_, module)| std::cmp::Reverse(module.bitcode.len()));
    let progress = Progress::new(modules.len(), codegen.show_progress);
    let compiled = jobs.map(&order, |&(position, module)| {
        progress.start_one();
        let key = generator.key(&module.bitcode);
        // What the generator said is an entry of its own, so that the object's entry holds only the object.
        let said_key = blake3::hash(key.as_bytes());
        let (object, said, is_new) = match store.get(&key) {
            Some(object) => (object, store.get_value(&said_key).unwrap_or_default(), false),
            None => {
                progress.show(&module.input);
                let (object, said) = generator.compile(module)?;
                if !said.is_empty() {
                    store.put_value(&said_key, &said);
                }
                store.put(&key, &object);
                (object, said, true)
            }
        };
        Ok((position, object, said, is_new))
    });
    drop(progress);
    let mut compiled = compiled.map_err(|problems: Vec<String>| {
        Error::several(
            ErrorKind::Codegen,
            options.describe(problems, |it| it).into_iter().chain(no_llvm).collect(),
        )
    })?;

    compiled.sort_by_key(|(position, ..)| *position);
    for (position, object, said, is_new) in &compiled {
        let input = &modules[*position].input;
        messages.warnings.extend((!said.is_empty()).then(|| format!("{input}: {said}")));
        messages.compiled.extend(is_new.then(|| format!("compiled {input}: the cache has no object for this module, these options and this code generator")));
        messages.cached += usize::from(!is_new);
        if codegen.save_temps {
            files::write_whole(&options.output.with_added_extension(format!("lto.{position}.o")), object)?;
        }
    }
    Ok(compiled.into_iter().map(|(_, object, ..)| object).collect())
}
