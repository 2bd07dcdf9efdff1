// Only the MPI libraries hold these. They are megabytes long, and null in the tools, which launch no kernel
// of Ferry's.
#pragma once

extern "C" {
[[gnu::weak, gnu::visibility("hidden")]] extern const char ferry_fatbin[];
// It begins with a zero if the build had no compiler for AMD GPUs.
[[gnu::weak, gnu::visibility("hidden")]] extern const char ferry_hip_bundle[];
}
