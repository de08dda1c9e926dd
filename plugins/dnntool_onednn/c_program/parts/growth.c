#include <malloc.h>

/* Returns the bytes in use on the heap, or with `is_mapped`, in the address space. */
static double in_use(int is_mapped) {
    double pages = 0;
    if (!is_mapped) return mallinfo2().uordblks;
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || fscanf(file, "%lf", &pages) != 1) CANNOT_RUN("/proc/self/statm is unreadable");
    fclose(file);
    return pages * PAGE;
}

static void show(void) {
    call_t *call = prepare();
    double heap = 0, mapped = 0;
    for (int round = -50; round < 200; round++) { /* the first calls may fill caches */
        if (!round) mapped = in_use(1), heap = in_use(0);
        reset(call, 0xFF);
        execute(call);
    }
    double growth = fmax(in_use(0) - heap, in_use(1) - mapped) / 200;
    if (growth > LIMIT / 2.) FAULT("memory grows by %.0f bytes a call", growth);
}
