; The kernel that `wild-amdgpu --doctor` links with each libLLVM. It needs 64 bytes of LDS.
; trial.bc is this file after `llvm-as-14`, which every LLVM that we support can read.
target triple = "amdgcn-amd-amdhsa"

@tile = internal addrspace(3) global [16 x i32] undef

define amdgpu_kernel void @trial(i32 %index) {
  %slot = getelementptr [16 x i32], [16 x i32] addrspace(3)* @tile, i32 0, i32 %index
  %value = load volatile i32, i32 addrspace(3)* %slot
  ret void
}
