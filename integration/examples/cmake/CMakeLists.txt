# Nothing here names the linker: build it with `wild-amdgpu --run cmake --build FOLDER`.
cmake_minimum_required(VERSION 3.21)
project(block_sums LANGUAGES HIP)

add_library(reductions STATIC block_sum.hip)
add_executable(block_sums main.hip)
target_link_libraries(block_sums PRIVATE reductions)
target_compile_options(reductions PUBLIC -fgpu-rdc)
target_link_options(reductions PUBLIC -fgpu-rdc)
