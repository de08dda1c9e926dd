#define _GNU_SOURCE
#include <dnnl.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define FAULT(...) (printf("FAULT: " __VA_ARGS__), puts(""), fflush(stdout), _exit(1))
#define CANNOT_RUN(...) (printf("cannot run: " __VA_ARGS__), puts(""), exit(2))
#define CHECK(call) do { int s = (call); if (s) CANNOT_RUN("status %d from %s", s, #call); } while (0)
#define EACH(t, call) for (tensor_t *t = (call)->tensors; t < (call)->tensors + (call)->count; t++)

enum role { IN, OUT, INOUT };
enum placement { AT_END, AT_VERY_END, AT_START, UNALIGNED };
enum { PAGE = 4096, GUARD = 64 << 20, CANARY = 0xA5 };

typedef struct {
    const char *name;
    int arg;
    enum role role;
    const_dnnl_memory_desc_t md, plain; /* its own layout, and row-major order */
    unsigned char *pages, *data, *initial;
    size_t span, size;
    dnnl_memory_t memory;
} tensor_t;

typedef struct {
    dnnl_primitive_desc_t pd;
    dnnl_primitive_t primitive;
    dnnl_stream_t stream;
    int count;
    tensor_t tensors[MOST_TENSORS];
} call_t;

static dnnl_engine_t engine;
static call_t *running;
static size_t shift; /* bytes by which buffers move away from the guard */
static call_t *prepare(void);

/* Copies a tensor into another layout or type. */
static void convert(const_dnnl_memory_desc_t from_md, void *from, const_dnnl_memory_desc_t to_md, void *to) {
    dnnl_primitive_desc_t pd;
    dnnl_primitive_t reorder;
    dnnl_stream_t stream;
    dnnl_exec_arg_t args[] = {{DNNL_ARG_FROM, NULL}, {DNNL_ARG_TO, NULL}};
    if (dnnl_memory_desc_equal(from_md, to_md)) {
        memcpy(to, from, dnnl_memory_desc_get_size(to_md));
        return;
    }
    CHECK(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));
    CHECK(dnnl_memory_create(&args[0].memory, from_md, engine, from));
    CHECK(dnnl_memory_create(&args[1].memory, to_md, engine, to));
    CHECK(dnnl_reorder_primitive_desc_create(&pd, from_md, engine, to_md, engine, NULL));
    CHECK(dnnl_primitive_create(&reorder, pd));
    CHECK(dnnl_primitive_execute(reorder, stream, 2, args));
    CHECK(dnnl_stream_wait(stream));
}

/* Moves on to the implementation called `name`. A build without it runs its first choice. */
static call_t *begin(dnnl_primitive_desc_t pd, const char *name) {
    call_t *call = calloc(1, sizeof *call);
    const char *found;
    CHECK(dnnl_primitive_desc_clone(&call->pd, pd));
    do {
        CHECK(dnnl_primitive_desc_query(pd, dnnl_query_impl_info_str, 0, &found));
        if (!strcmp(found, name)) call->pd = pd;
    } while (*name && call->pd != pd && !dnnl_primitive_desc_next_impl(pd));
    CHECK(dnnl_primitive_desc_query(call->pd, dnnl_query_impl_info_str, 0, &found));
    if (*name && call->pd != pd) printf("%s does not take the problem; running %s\n", name, found);
    CHECK(dnnl_primitive_create(&call->primitive, call->pd));
    CHECK(dnnl_stream_create(&call->stream, engine, dnnl_stream_default_flags));
    return call;
}

/* Adds an argument between inaccessible pages. Without `md`, its layout is the library's choice.
 * `values` are in row-major order, and are repeated if there are too few. */
static tensor_t *add(call_t *call, const char *name, int arg, enum role role, const_dnnl_memory_desc_t md,
        const_dnnl_memory_desc_t plain, const void *values, size_t bytes) {
    if (!md) md = dnnl_primitive_desc_query_md(call->pd, dnnl_query_exec_arg_md, arg);
    size_t size = md ? dnnl_memory_desc_get_size(md) : 0;
    if (!size && !plain) return NULL;
    tensor_t *t = &call->tensors[call->count++];
    *t = (tensor_t) {name, arg, role, md, plain, .span = (size / PAGE + 2) * PAGE, .size = size};
    t->pages = mmap(NULL, t->span + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (t->pages == MAP_FAILED) CANNOT_RUN("no memory for %s", name);
    mprotect(t->pages += GUARD, t->span, PROT_READ | PROT_WRITE);
    memset(t->pages, CANARY, t->span);
    dnnl_data_type_t type;
    CHECK(dnnl_memory_desc_query(md, dnnl_query_data_type, &type));
    size_t offsets[] = {(t->span - size) / 64 * 64 - shift, t->span - size, 0, plain ? dnnl_data_type_size(type) : 0};
    t->data = t->pages + offsets[PLACEMENT];
    t->initial = calloc(size + 1, 1);
    if (values && size) {
        size_t total = dnnl_memory_desc_get_size(plain);
        unsigned char *all = malloc(total);
        for (size_t i = 0; i < total; i++) all[i] = ((const unsigned char *)values)[i % bytes];
        convert(plain, all, md, t->initial);
    }
    CHECK(dnnl_memory_create(&t->memory, md, engine, t->data));
    return t;
}

static tensor_t *tensor(call_t *call, const char *name) {
    EACH(t, call) if (!strcmp(t->name, name)) return t;
    return NULL;
}

/* Loads the inputs, and sets each byte of the outputs and the scratchpad to `fill`. */
static void reset(call_t *call, int fill) {
    EACH(t, call) if (t->role == OUT) memset(t->data, fill, t->size);
    EACH(t, call) if (t->role != OUT) memcpy(t->data, t->initial, t->size);
}

static void execute(call_t *call) {
    dnnl_exec_arg_t args[MOST_TENSORS];
    EACH(t, call) args[t - call->tensors] = (dnnl_exec_arg_t) {t->arg, t->memory};
    running = call;
    int status = dnnl_primitive_execute(call->primitive, call->stream, call->count, args);
    if (status) FAULT("execute returned status %d", status);
    CHECK(dnnl_stream_wait(call->stream));
}

static void on_signal(int number, siginfo_t *info, void *context) {
    unsigned char *at = info->si_addr;
    if (number == SIGALRM) FAULT("it hangs");
    if (running) EACH(t, running) if (at >= t->pages - GUARD && at < t->pages + t->span + GUARD)
        FAULT("invalid access at offset %td of %s, which has %zu bytes", at - t->data, t->name, t->size);
    FAULT("%s", strsignal(number));
}

static void show(void);

int main(int argc, char **argv) {
    if (!getenv("REPRODUCER_IS_SET_UP")) { /* OpenMP reads its settings before main */
        char *settings[] = {"REPRODUCER_IS_SET_UP=1", SETTINGS};
        for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) putenv(settings[i]);
        execv("/proc/self/exe", argv);
        CANNOT_RUN("it cannot start itself again");
    }
    int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGALRM};
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    for (int i = 0; i < 6; i++) sigaction(signals[i], &action, NULL);
    CHECK(dnnl_engine_create(&engine, dnnl_cpu, 0));
    printf("oneDNN %d.%d.%d\n", dnnl_version()->major, dnnl_version()->minor, dnnl_version()->patch);
    show();
    puts("no fault");
    return 0;
}
