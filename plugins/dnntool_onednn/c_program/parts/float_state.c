#include <fenv.h>

static void show(void) {
    femode_t before = {0}, after = {0};
    feclearexcept(FE_ALL_EXCEPT);
    fegetmode(&before);
    call_t *call = prepare();
    reset(call, 0xFF);
    execute(call);
    fegetmode(&after);
#ifdef __x86_64__
    before.__mxcsr |= 0x3F, after.__mxcsr |= 0x3F; /* these record exceptions, and set nothing */
#endif
    if (memcmp(&before, &after, sizeof before)) FAULT("the floating-point modes of the thread changed");
}
