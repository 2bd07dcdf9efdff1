// The compiled kernels; see gpu/kernel_images.hpp. The zeros that follow tell an empty file from an image.
#define FERRY_EMBED(symbol, file)   \
  asm(".pushsection .rodata\n"      \
      ".balign 4096\n"              \
      ".globl " symbol              \
      "\n"                          \
      ".hidden " symbol "\n" symbol \
      ":\n"                         \
      ".incbin \"" file             \
      "\"\n"                        \
      ".quad 0\n"                   \
      ".popsection")

FERRY_EMBED("ferry_fatbin", FERRY_FATBIN);
FERRY_EMBED("ferry_hip_bundle", FERRY_HIP_BUNDLE);
