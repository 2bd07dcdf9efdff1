#pragma once
#include "datatype/analysis.hpp"
#include "layout/buffer.hpp"

namespace ferry::datatype {

// Kept with the type, and valid until the type is freed. Safe in any thread, as is all below; but one that
// may not call MPI can only use types that have been analysed.
const Analysis& analysis_of(MPI_Datatype type);
// Only for a predefined type that Ferry has met. They take any handle, even a bad one.
const Analysis* if_known_predefined(MPI_Datatype type);
inline bool is_known_predefined(MPI_Datatype type) { return if_known_predefined(type) != nullptr; }
std::int64_t extent_of(MPI_Datatype type);

// A buffer as MPI's calls name it.
struct Data {
  const void* pointer = nullptr;
  MPI_Count count = 0;
  MPI_Datatype type = MPI_BYTE;

  void* writable() const { return const_cast<void*>(pointer); }
  // False for arguments with which the host MPI touches no buffer. It refuses them, unless the count is 0.
  bool valid() const { return count >= 0 && type != MPI_DATATYPE_NULL && type != MPI_Datatype{}; }
  std::size_t bytes() const;
  // The buffer stays valid when the type is freed. The driver is not asked about bytes that all lie in one of
  // the `known` allocations.
  layout::Buffer locate(std::span<const gpu::Memory> known = {}) const;
  // `device` if any byte is on a GPU, or if `locate` would meet a local failure. It is quicker than
  // that, and analyses few host-only types.
  gpu::Kind kind() const;
  bool touches_gpu() const { return kind() == gpu::Kind::device; }
};

// The host MPI's error code for a message with these arguments, such as a type that is not committed. It is
// asked with a send to nobody on `alone`, which returns its errors.
int ask_about_message(const Data& data, MPI_Comm alone);
inline int try_message(const Data& data, MPI_Comm alone) {
  const bool is_plain = data.count >= 0 && data.pointer != nullptr && is_known_predefined(data.type);
  return is_plain ? MPI_SUCCESS : ask_about_message(data, alone);
}

// For use after the user's call, when the user may have freed the datatype.
class KeptData {
 public:
  explicit KeptData(const Data& data);
  const Data& get() const { return data_; }

 private:
  Data data_;
  std::shared_ptr<OwnedType> type_;
};

}  // namespace ferry::datatype
