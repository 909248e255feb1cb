//! Modules depend one way: each uses only those of earlier layers.

use std::path::Path;

const LAYERS: &[&[&str]] = &[
    &["base"],
    &["gpu", "model", "schema"],
    &["elf"],
    &["analysis", "scripts"],
    &["report", "edits", "partial", "bitcode"],
    &["driver"],
    &["api"],
    &["cli"],
];

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

/// The modules that a source text names although its own module may not use them.
fn forbidden_uses<'a>(module: &str, text: &'a str) -> Vec<&'a str> {
    let own = layer_of(module).unwrap_or_else(|| panic!("give the module '{module}' a layer"));
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    let paths = paths.flat_map(|path| match path.strip_prefix('{') {
        Some(group) => group.split(',').map(str::trim_start).collect(),
        None => vec![path],
    });
    let names = paths.filter_map(|path| path.split(|it: char| !it.is_alphanumeric() && it != '_').next());
    // A name with no layer is an export of the crate's root, which hides its module.
    names.filter(|&name| name != module && layer_of(name).is_none_or(|layer| layer >= own)).collect()
}

#[test]
fn no_module_uses_a_later_layer() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files: Vec<_> = glob::glob(&format!("{}/**/*.rs", source.display())).unwrap().flatten().collect();
    assert!(files.len() > 50);
    for file in files {
        let top = file.strip_prefix(&source).unwrap().iter().next().unwrap();
        let module = top.to_str().unwrap().trim_end_matches(".rs");
        if !matches!(module, "lib" | "main") {
            let text = std::fs::read_to_string(&file).unwrap();
            assert_eq!(forbidden_uses(module, &text), [""; 0], "in {}", file.display());
        }
    }
}

#[test]
fn a_use_of_a_later_layer_or_a_sibling_is_seen() {
    let text = "use crate::base::text;\nuse crate::{gpu, driver::link};\nfn f() { crate::report::g() }";
    assert_eq!(forbidden_uses("bitcode", text), ["driver", "report"]);
}
