#include "gpu/hip/runtime.hpp"

extern "C" __attribute__((visibility("hidden"))) const char ferry_hip_bundle[];

// The zeros that follow tell an empty file from a bundle.
asm(".pushsection .rodata\n"
    ".balign 4096\n"
    ".globl ferry_hip_bundle\n"
    ".hidden ferry_hip_bundle\n"
    "ferry_hip_bundle:\n"
    ".incbin \"" FERRY_HIP_BUNDLE
    "\"\n"
    ".quad 0\n"
    ".popsection");

const char* ferry::gpu::hip::code_objects() { return ferry_hip_bundle[0] == 0 ? nullptr : ferry_hip_bundle; }
