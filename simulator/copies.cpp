// Copies and fills.
#include <cstring>

#include "capture.hpp"
#include "memory.hpp"
#include "stream.hpp"

namespace ferry::sim {
namespace {

struct End {
  Address at;
  std::size_t pitch;
};

struct Copy {
  End from, to;
  std::size_t width, rows;

  std::byte* reach(const End& end, CUresult fault) const {
    return translate(end.at, (rows - 1) * end.pitch + width, fault);
  }
  bool pageable() const { return find_allocation(from.at) == nullptr || find_allocation(to.at) == nullptr; }
  void run() const {
    const std::byte* source = reach(from, CUDA_ERROR_ILLEGAL_ADDRESS);
    std::byte* target = reach(to, CUDA_ERROR_ILLEGAL_ADDRESS);
    for (std::size_t row = 0; row < rows; ++row)
      std::memmove(target + row * to.pitch, source + row * from.pitch, width);
  }
};

bool on_device(Address address) {
  const Allocation* found = find_allocation(address);
  return found != nullptr && !found->on_host();
}

// Another device's pool or virtual memory is closed to a stream, unless it has been given access.
bool has_access(const End& end, CUstream stream) {
  const Allocation& found = *find_allocation(end.at);
  return found.owner != nullptr || found.is_open_to(context_of(stream).ordinal);
}

// A copy to or from pageable memory is over when its call returns, unless it is captured.
void start(const Copy& copy, CUstream stream, bool wait, bool is_peer_copy = false) {
  CUstream resolved = resolve(stream);
  if (copy.width == 0 || copy.rows == 0) return;
  constexpr std::size_t max_pitch = 2 * GiB - 1;
  for (const End& end : {copy.from, copy.to}) {
    require(end.at != 0 && (copy.rows == 1 || (end.pitch >= copy.width && end.pitch <= max_pitch)));
    copy.reach(end, CUDA_ERROR_INVALID_VALUE);
  }
  require(is_peer_copy || !on_device(copy.from.at) || !on_device(copy.to.at) ||
          (has_access(copy.from, resolved) && has_access(copy.to, resolved)));
  const bool pageable = copy.pageable();
  enqueue(resolved, in_one_step([copy, pageable] {
            require(pageable || !copy.pageable(), CUDA_ERROR_ILLEGAL_ADDRESS);  // freed under the copy
            copy.run();
          }));
  if ((wait || pageable) && !is_capturing(resolved)) finish(resolved);
}

End end_of(CUmemorytype type, const void* host, CUdeviceptr device, std::size_t x, std::size_t y,
           std::size_t pitch) {
  require(type != CU_MEMORYTYPE_ARRAY);
  return {(type == CU_MEMORYTYPE_HOST ? address_of(host) : device) + y * pitch + x, pitch};
}

}  // namespace

FERRY_SIM_EXPORT CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes,
                                        CUstream stream) {
  return entry(__func__, [&] { start({{from, 0}, {to, 0}, bytes, 1}, stream, false); });
}

FERRY_SIM_EXPORT CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                                            CUcontext from_context, std::size_t bytes, CUstream stream) {
  return entry(__func__, [&] {
    require(on_device(from) && on_device(to) && from_context->alive && to_context->alive);
    start({{from, 0}, {to, 0}, bytes, 1}, stream, false, true);
  });
}

// Between two device buffers it does not wait, in the driver either.
FERRY_SIM_EXPORT CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, std::size_t bytes) {
  return entry(__func__, [&] {
    check_legacy_use(resolve(nullptr));
    check_unsafe_call();
    const auto plain_device = [](Address at) {
      return on_device(at) && find_allocation(at)->origin != Origin::managed;
    };
    start({{from, 0}, {to, 0}, bytes, 1}, nullptr, !plain_device(from) || !plain_device(to));
  });
}

FERRY_SIM_EXPORT CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, std::size_t bytes) {
  return cuMemcpy(to, address_of(from), bytes);
}

FERRY_SIM_EXPORT CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, std::size_t bytes) {
  return cuMemcpy(address_of(to), from, bytes);
}

FERRY_SIM_EXPORT CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* c, CUstream stream) {
  return entry(__func__, [&] {
    start({end_of(c->srcMemoryType, c->srcHost, c->srcDevice, c->srcXInBytes, c->srcY, c->srcPitch),
           end_of(c->dstMemoryType, c->dstHost, c->dstDevice, c->dstXInBytes, c->dstY, c->dstPitch),
           c->WidthInBytes, c->Height},
          stream, false);
  });
}

FERRY_SIM_EXPORT CUresult cuMemsetD8Async(CUdeviceptr start, unsigned char value, std::size_t bytes,
                                          CUstream stream) {
  return entry(__func__, [&] {
    if (bytes == 0) return;
    require(find_allocation(start) != nullptr);
    translate(start, bytes, CUDA_ERROR_INVALID_VALUE);
    enqueue(resolve(stream), in_one_step([=] {
              require(find_allocation(start) != nullptr, CUDA_ERROR_ILLEGAL_ADDRESS);
              std::memset(translate(start, bytes, CUDA_ERROR_ILLEGAL_ADDRESS), value, bytes);
            }));
  });
}

}  // namespace ferry::sim
