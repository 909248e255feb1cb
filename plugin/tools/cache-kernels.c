// The plugin behind --cache-kernels. Clang loads it at the start of each compile for a GPU, and it offers that
// compile to the wild-amdgpu beside it, which reads clang's command line. It uses nothing of clang or LLVM, so one
// build serves every version. See src/cli/cache_kernels/.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const char LINKER[] = "ld.wild-amdgpu";

__attribute__((constructor)) static void offer_compile(void) {
    Dl_info plugin;
    if (!dladdr(LINKER, &plugin))
        return;
    const char *slash = strrchr(plugin.dli_fname, '/');
    size_t folder_length = slash ? slash + 1 - plugin.dli_fname : 0;
    char linker[PATH_MAX + sizeof LINKER];
    if (folder_length > PATH_MAX)
        return;
    memcpy(linker, plugin.dli_fname, folder_length);
    memcpy(linker + folder_length, LINKER, sizeof LINKER);

    pid_t child = fork();
    if (child == 0) {
        execl(linker, linker, "--wild-amdgpu-offered-compile", (char *)0);
        _exit(127);
    }
    // 0 and 1 mean that the compile has been done, and are its outcome. After anything else, clang does it.
    int status;
    if (child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) <= 1)
        _exit(WEXITSTATUS(status));
}
