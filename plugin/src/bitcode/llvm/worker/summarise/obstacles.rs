//! What in a module keeps the program from being compiled in parts.

use crate::bitcode::llvm::worker::ffi::{Global, Module};

/// The passes that these flags turn on add calls to a runtime, or remove what they see no use of.
const WHOLE_PROGRAM_FLAGS: [(&str, &str); 2] = [
    ("nosanitize_address", "uses AddressSanitizer"),
    ("Virtual Function Elim", "uses -fvirtual-function-elimination"),
];
/// Whole-program devirtualisation takes the vtables that it sees to be all that there are.
const TYPE_TESTS: [&[u8]; 3] = [b"llvm.type.test", b"llvm.public.type.test", b"llvm.type.checked.load"];
/// The runtime finds a block of OpenCL's `enqueue_kernel` by the name of its handle here.
const HANDLE_SECTION: &[u8] = b".amdgpu.kernel.runtime.handle";

/// The first, as a phrase that follows the name of the file.
pub fn find(module: &Module) -> Option<&'static str> {
    for (flag, reason) in WHOLE_PROGRAM_FLAGS {
        if module.flag(flag).is_some_and(|value| value != 0) {
            return Some(reason);
        }
    }
    module.globals().find_map(in_global)
}

fn in_global(global: Global) -> Option<&'static str> {
    let name = global.name();
    if TYPE_TESTS.iter().any(|test| name.starts_with(test)) && global.users().next().is_some() {
        return Some("uses -fwhole-program-vtables");
    }
    let kernel = global.as_function().filter(|function| function.is_kernel());
    let is_enqueued = kernel.is_some_and(|kernel| kernel.string_attribute("enqueued-block").is_some());
    if is_enqueued || global.section() == HANDLE_SECTION {
        return Some("uses enqueue_kernel");
    }
    // Another unit could refer to it only under another name, which the runtime would not find.
    if kernel.is_some()
        && global.is_local()
        && global.users().any(|user| user.is_instruction() || user.is_global())
    {
        return Some("takes the address of a local kernel");
    }
    is_placed_lds(global).then_some("has been through LTO already")
}

/// LLVM gives these names to the blocks in which it has laid out LDS.
pub fn is_placed_lds(global: Global) -> bool {
    global.is_lds() && global.name().starts_with(b"llvm.amdgcn.")
}
