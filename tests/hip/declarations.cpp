// It compiles only if gpu/hip/api.hpp agrees with HIP's headers. Give CMake -DFERRY_HIP_INCLUDE to choose
// those.
#define __HIP_DISABLE_CPP_FUNCTIONS__  // NOLINT(bugprone-reserved-identifier): it leaves out overloads
#include <hip/hip_runtime_api.h>

#include <type_traits>

#include "ferry/tile_gpu.hpp"
#include "gpu/hip/api.hpp"

#if HIP_VERSION_MAJOR < 6  // which lacks these, so that they are compared with themselves
#define FROM_OURS(name) extern std::remove_pointer_t<decltype(ferry::gpu::hip::Runtime::name)> name
FROM_OURS(hipStreamGetDevice);
FROM_OURS(hipUserObjectCreate);
FROM_OURS(hipUserObjectRelease);
FROM_OURS(hipGraphRetainUserObject);
#endif

namespace {

namespace ours = ferry::gpu::hip;

// What decides how a value is passed. A pointer to a number or a structure also counts by what it points to.
template <class A, class B>
constexpr bool passed_alike() {
  if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B>) {
    using X = std::remove_pointer_t<A>;
    using Y = std::remove_pointer_t<B>;
    if constexpr (
        requires { sizeof(X); } || requires { sizeof(Y); }) {
      return passed_alike<X, Y>();
    } else {
      return std::is_function_v<X> == std::is_function_v<Y>;
    }
  } else {
    return sizeof(A) == sizeof(B) && alignof(A) == alignof(B) &&
           std::is_pointer_v<A> == std::is_pointer_v<B> && std::is_class_v<A> == std::is_class_v<B> &&
           std::is_floating_point_v<A> == std::is_floating_point_v<B>;
  }
}

template <class Ours>
struct Declared;
template <class Result, class... Parameters>
struct Declared<Result (*)(Parameters...)> {
  template <class Theirs, class... Others>
  static constexpr bool like(Theirs (*)(Others...)) {
    return passed_alike<Result, Theirs>() && (passed_alike<Parameters, Others>() && ...);
  }
};

#define SAME_CALL(name, ...) static_assert(Declared<decltype(ours::Runtime::name)>::like(&::name));
FERRY_HIP_CALLS(SAME_CALL)
SAME_CALL(hipGetErrorName)

#define SAME(our_value, their_value) \
  static_assert(static_cast<long>(ours::our_value) == static_cast<long>(their_value))
SAME(Status::success, hipSuccess);
SAME(Status::out_of_memory, hipErrorOutOfMemory);
SAME(Status::no_device, hipErrorNoDevice);
SAME(Status::already_mapped, hipErrorAlreadyMapped);
SAME(Status::not_found, hipErrorNotFound);
SAME(Status::not_ready, hipErrorNotReady);
SAME(Status::capture_implicit, hipErrorStreamCaptureImplicit);
SAME(PointerAttribute::memory_type, HIP_POINTER_ATTRIBUTE_MEMORY_TYPE);
SAME(PointerAttribute::buffer_id, HIP_POINTER_ATTRIBUTE_BUFFER_ID);
SAME(PointerAttribute::is_managed, HIP_POINTER_ATTRIBUTE_IS_MANAGED);
SAME(PointerAttribute::ordinal, HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
SAME(PointerAttribute::range_start, HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR);
SAME(DeviceAttribute::multiprocessors, hipDeviceAttributeMultiprocessorCount);
SAME(CaptureStatus::none, hipStreamCaptureStatusNone);
SAME(CaptureStatus::active, hipStreamCaptureStatusActive);
SAME(upload_copy, hipMemcpyHostToDevice);
SAME(download_copy, hipMemcpyDeviceToHost);
SAME(device_copy, hipMemcpyDeviceToDevice);
SAME(copy_by_addresses, hipMemcpyDefault);
SAME(relaxed_capture, hipStreamCaptureModeRelaxed);
SAME(non_blocking_stream, hipStreamNonBlocking);
SAME(event_without_timing, hipEventDisableTiming);
SAME(portable_and_mapped, hipHostRegisterPortable | hipHostRegisterMapped);
SAME(attach_globally, hipMemAttachGlobal);
#if HIP_VERSION_MAJOR >= 6
SAME(MemoryType::unknown, hipMemoryTypeUnregistered);
SAME(MemoryType::host, hipMemoryTypeHost);
SAME(lazy_peer_access, hipIpcMemLazyEnablePeerAccess);
SAME(uncached_memory, hipDeviceMallocUncached);
SAME(destructor_unsynchronized, hipUserObjectNoDestructorSync);
SAME(move_user_object, hipGraphUserObjectMove);
#endif

}  // namespace
