// The instruction sets that the compiler was free to use, by Linux's names for them. convlab/ops/builds.py
// finds this text in the library's file, since merely loading the library may already use them.
#include "bindings/torch_threads.h"

// A macro that is defined gives "avx2=1 ", and one that is not gives its own name.
#define CONVLAB_TEXT(value) #value
#define CONVLAB_IF(macro, name) name "=" CONVLAB_TEXT(macro) " "

// clang-format off
CONVLAB_EXPORT const char convlab_instructions[] = "convlab instructions: "
    CONVLAB_IF(__SSE3__, "pni")
    CONVLAB_IF(__SSSE3__, "ssse3")
    CONVLAB_IF(__SSE4_1__, "sse4_1")
    CONVLAB_IF(__SSE4_2__, "sse4_2")
    CONVLAB_IF(__SSE4A__, "sse4a")
    CONVLAB_IF(__POPCNT__, "popcnt")
    CONVLAB_IF(__LZCNT__, "abm")
    CONVLAB_IF(__MOVBE__, "movbe")
    CONVLAB_IF(__BMI__, "bmi1")
    CONVLAB_IF(__BMI2__, "bmi2")
    CONVLAB_IF(__F16C__, "f16c")
    CONVLAB_IF(__FMA__, "fma")
    CONVLAB_IF(__FMA4__, "fma4")
    CONVLAB_IF(__XOP__, "xop")
    CONVLAB_IF(__GFNI__, "gfni")
    CONVLAB_IF(__AVX__, "avx")
    CONVLAB_IF(__AVX2__, "avx2")
    CONVLAB_IF(__AVX512F__, "avx512f")
    CONVLAB_IF(__AVX512VL__, "avx512vl")
    CONVLAB_IF(__AVX512BW__, "avx512bw")
    CONVLAB_IF(__AVX512DQ__, "avx512dq")
    CONVLAB_IF(__AVX512CD__, "avx512cd")
    CONVLAB_IF(__AVX512VBMI__, "avx512vbmi")
    CONVLAB_IF(__AVX512VBMI2__, "avx512_vbmi2")
    CONVLAB_IF(__AVX512VPOPCNTDQ__, "avx512_vpopcntdq")
    CONVLAB_IF(__AVX512FP16__, "avx512_fp16")
    CONVLAB_IF(__ARM_FEATURE_ATOMICS, "atomics")
    CONVLAB_IF(__ARM_FEATURE_SVE, "sve")
    CONVLAB_IF(__ARM_FEATURE_SVE2, "sve2");
// clang-format on
