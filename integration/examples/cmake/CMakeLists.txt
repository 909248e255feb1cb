cmake_minimum_required(VERSION 3.21)
project(block_sums LANGUAGES HIP)

add_library(reductions STATIC block_sum.hip)
add_executable(block_sums main.hip)
target_link_libraries(block_sums PRIVATE reductions)
target_compile_options(reductions PUBLIC -fgpu-rdc --offload-new-driver)
target_link_options(reductions PUBLIC -fgpu-rdc --offload-new-driver)

# The one setting that selects the device linker.
find_program(WILD_AMDGPU wild-amdgpu REQUIRED)
target_link_options(block_sums PRIVATE "-Wl,--device-compiler=amdgcn-amd-amdhsa=--ld-path=${WILD_AMDGPU}")
