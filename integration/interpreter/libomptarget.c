// Takes the place of libomptarget in a host program, and leaves all the work to offload.py.
//
// Each entry point sends its number and its arguments down a socket. It then reads and writes the program's
// memory as it is asked, until it is told to return.

#include <stdint.h>
#include <stdlib.h>
#include <sys/socket.h>

enum Call { REGISTER, UNREGISTER, KERNEL, DATA_BEGIN, DATA_END, DATA_UPDATE };
enum Request { RETURN, READ, WRITE };

static void forward(enum Call call, uint64_t a, const void *b, const void *c, const void *d, const void *e) {
    int channel = atoi(getenv("OFFLOAD_SOCKET"));
    uint64_t message[] = {call, a, (uint64_t)b, (uint64_t)c, (uint64_t)d, (uint64_t)e};
    send(channel, message, sizeof message, 0);
    struct { uint64_t kind; void *address; uint64_t size; } request;
    while (recv(channel, &request, sizeof request, MSG_WAITALL) == sizeof request) {
        if (request.kind == RETURN) return;
        if (request.kind == READ) send(channel, request.address, request.size, 0);
        if (request.kind == WRITE) recv(channel, request.address, request.size, MSG_WAITALL);
    }
    _Exit(1);
}

void __tgt_register_lib(void *images) { forward(REGISTER, 0, images, 0, 0, 0); }

void __tgt_unregister_lib(void *images) { forward(UNREGISTER, 0, images, 0, 0, 0); }

int __tgt_target_kernel(void *location, int64_t device, int teams, int threads, void *region, void *arguments) {
    forward(KERNEL, 0, region, arguments, 0, 0);
    return 0;
}

#define DATA_CALL(name, call)                                                                             \
    void name(void *location, int64_t device, int count, void *bases, void *starts, void *sizes, void *types) { \
        forward(call, count, bases, starts, sizes, types);                                                \
    }
DATA_CALL(__tgt_target_data_begin_mapper, DATA_BEGIN)
DATA_CALL(__tgt_target_data_end_mapper, DATA_END)
DATA_CALL(__tgt_target_data_update_mapper, DATA_UPDATE)
