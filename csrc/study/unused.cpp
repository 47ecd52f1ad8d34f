// For calibrate: a function of UNUSED_BYTES that nothing calls. It only moves the code linked after it.
extern "C" void convlab_unused() { asm volatile(".skip %c0" : : "i"(UNUSED_BYTES)); }
