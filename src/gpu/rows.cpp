#include "gpu/rows.hpp"

#include "gpu/driver.hpp"

namespace ferry::gpu {
namespace {

// The driver makes a plain upload of up to this size with the compute engine, which costs about
// 140 us whenever another process used that engine last. A copy of two rows avoids it.
constexpr std::size_t inline_upload_bytes = 24 * KiB;

void enqueue_2d(const Rows& rows, CUstream stream) {
  CUDA_MEMCPY2D copy{};
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  copy.srcDevice = rows.from.at;
  copy.srcPitch = rows.from.pitch;
  copy.dstDevice = rows.to.at;
  copy.dstPitch = rows.to.pitch;
  copy.WidthInBytes = rows.width;
  copy.Height = rows.count;
  check(driver().cuMemcpy2DAsync(&copy, stream), "copying GPU memory");
}

void enqueue_halves(Address from, Address to, std::size_t half, CUstream stream) {
  enqueue_2d({{from, half}, {to, half}, half, 2}, stream);
}

bool is_pitch(Address first, Address second, std::size_t width) {
  return second >= first + width && second - first <= max_pitch;
}

}  // namespace

bool Rows::absorb(const Rows& next, bool allow_pitch) {
  if (next.count != 1 || from.allocation == 0 || to.allocation == 0 ||
      from.allocation != next.from.allocation || to.allocation != next.to.allocation) {
    return false;
  }
  if (count == 1 && next.from.at == from.at + width && next.to.at == to.at + width) {
    width += next.width;
    return true;
  }
  if (!allow_pitch || next.width != width) return false;
  if (count == 1) {
    if (!is_pitch(from.at, next.from.at, width) || !is_pitch(to.at, next.to.at, width)) return false;
    from.pitch = next.from.at - from.at;
    to.pitch = next.to.at - to.at;
  }
  if (next.from.at != from.at + count * from.pitch || next.to.at != to.at + count * to.pitch) return false;
  ++count;
  return true;
}

void enqueue(const Rows& rows, bool upload, CUstream_st* stream) {
  if (rows.count > 1) {
    enqueue_2d(rows, stream);
  } else if (upload && rows.width > 1 && rows.width <= inline_upload_bytes) {
    enqueue_halves(rows.from.at, rows.to.at, rows.width / 2, stream);
    const std::size_t last_pair = rows.width - 2;
    if (rows.width % 2 != 0) enqueue_halves(rows.from.at + last_pair, rows.to.at + last_pair, 1, stream);
  } else {
    check(driver().cuMemcpyAsync(rows.to.at, rows.from.at, rows.width, stream), "copying GPU memory");
  }
}

}  // namespace ferry::gpu
