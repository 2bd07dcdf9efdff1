#pragma once
#include "datatype/data.hpp"
#include "runtime/operation_context.hpp"
#include "staging/pool.hpp"

namespace ferry::staging {

// A whole copy of a user's buffer, for one call of the host MPI's: download it, make the call, upload it.
// The operation must follow the buffer's streams. Where a call can be cut, use a pipeline instead.
class StagedBuffer {
 public:
  StagedBuffer() = default;
  // Makes it a packed copy, in `block` or else on the host.
  void pack(layout::Buffer&& user, Block&& block = {});
  // Inside the user's call: the same for an MPI buffer, which `op` then follows, with `data()` of the same
  // type signature. If `op` fails, that names a sink, so that the host MPI's call can be made all the same.
  // A copy for a peer has gaps if the peer's type may need them.
  enum class Use { peer, local };
  StagedBuffer(OperationContext& op, const datatype::Data& user, bool blocking, Use use = Use::peer);
  const datatype::Data& data() const { return data_; }

  // For a copy with a layout of its own, or several: add each, then allocate, with `slack` on either side.
  struct Part {
    layout::Buffer user;
    layout::Layout layout;  // from `base()`; only for `allocate`
    bool read = true, written = true;
    layout::Buffer copy{};
  };
  void add(Part part) { parts_.push_back(std::move(part)); }
  void allocate(OperationContext& op, std::size_t slack = 0);

  bool empty() const { return parts_.empty(); }
  std::byte* base() const { return pointer_to(base_); }
  const Part& only_part() const { return parts_.front(); }

  Task<> download(OperationContext& op) const;
  Task<> upload(OperationContext& op, std::size_t most_bytes = SIZE_MAX) const;
  // The only part that is copied in that direction, if there is just one.
  const Part* sole_part(bool uploads) const;

 private:
  Task<> copy_parts(OperationContext& op, bool uploads, std::size_t most_bytes) const;

  SmallList<Part> parts_;
  Block block_;
  Address base_ = 0;
  datatype::Data data_;
  OwnedType packed_type_;
};

// Packed bytes on the host, on their way between two other places. It is empty after a failure.
struct HostCopy {
  HostCopy() = default;
  // Pinned for that context, if there is one and the pool has room.
  HostCopy(OperationContext& op, std::size_t bytes, gpu::Context* context);

  Block block;
  layout::Buffer buffer;
};
Task<HostCopy> copy_to_host(OperationContext& op, const layout::Buffer& from, std::size_t bytes);

}  // namespace ferry::staging
