// What a build leaves out. WebAssembly's API has no way to ask for these, and its module has no room for unused code.
#pragma once

namespace ix {

#ifdef __wasm__
inline constexpr bool kIsFullBuild = false;
#else
inline constexpr bool kIsFullBuild = true;
#endif

inline constexpr bool kHasAdapters = kIsFullBuild, kHasModelfiles = kIsFullBuild, kReranks = kIsFullBuild;
inline constexpr bool kSeesImages = kIsFullBuild;
// It could ask for these models, but all except the smallest Mamba hybrids are too large for its memory.
inline constexpr bool kRunsLargeModels = kIsFullBuild, kHasSparseAttention = kIsFullBuild, kHasMamba = kIsFullBuild;
// The finer division of a step's work that dozens of threads need, and one model over several hosts.
inline constexpr bool kSuitsManyCores = kIsFullBuild, kSpansHosts = kIsFullBuild;
// Draft heads and draft models also need the kernels for small batches, which WebAssembly lacks.
inline constexpr bool kDraftsWithModels = kIsFullBuild;

}  // namespace ix
