"""Assembly and IR for what HIP cannot say: exact register counts, optional records, and gfx13."""


def records(name, sgprs=4, vgprs=4, agprs=0, frame=0, calls=(), uses=()):
    lines = [f".amdgpu_info {name}", ".amdgpu_flags 0", f".amdgpu_num_sgpr {sgprs}", f".amdgpu_num_vgpr {vgprs}"]
    lines += [f".amdgpu_num_agpr {agprs}"] if agprs else []
    lines += [f".amdgpu_private_segment_size {frame}"]
    lines += [f".amdgpu_use {it}" for it in uses] + [f".amdgpu_call {it}" for it in calls]
    return "\n".join([*lines, ".end_amdgpu_info", ""])


def code(name, addresses=()):
    """A function that loads each of `addresses`."""
    loads = "".join(f"s_mov_b32 s0, {it}@abs32@lo\n" for it in addresses)
    header = f".text\n.globl {name}\n.protected {name}\n.p2align 8\n.type {name},@function\n"
    return f"{header}{name}:\n{loads}s_endpgm\n.size {name}, .-{name}\n"


def function(name, **needs):
    return code(name, needs.get("uses", ())) + records(name, **needs)


def kernel(name, descriptor=(), reserved=0, wave_size=64, metadata="", **needs):
    """A file can hold one of these. `descriptor` has further .amdhsa_ settings."""
    settings = ["next_free_vgpr 1", "next_free_sgpr 1", f"group_segment_fixed_size {reserved}", *descriptor]
    entry = (
        f".name: {name}, .symbol: {name}.kd, .kernarg_segment_size: 0, .kernarg_segment_align: 4, "
        f".group_segment_fixed_size: {reserved}, .private_segment_fixed_size: 0, .sgpr_count: 1, .vgpr_count: 1, "
        f".wavefront_size: {wave_size}, .max_flat_workgroup_size: 1024{metadata and ', ' + metadata}"
    )
    return "\n".join(
        [
            function(name, **needs),
            f".rodata\n.p2align 6\n.amdhsa_kernel {name}",
            *(f".amdhsa_{it}" for it in settings),
            ".end_amdhsa_kernel",
            f".amdgpu_metadata\namdhsa.version: [1, 2]\namdhsa.kernels:\n  - {{{entry}}}\n.end_amdgpu_metadata\n",
        ]
    )


def lds(name, size, alignment=4):
    return f".globl {name}\n.amdgpu_lds {name}, {size}, {alignment}\n"


def module_flags(flags):
    """In IR. This is how LLVM 24 is told of xnack and sramecc."""
    nodes = "".join(f'!{n} = !{{i32 1, !"{name}", i32 {value}}}\n' for n, (name, value) in enumerate(flags.items()))
    return f"!llvm.module.flags = !{{{', '.join(f'!{n}' for n in range(len(flags)))}}}\n{nodes}"
