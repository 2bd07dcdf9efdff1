#include "coll/kept_call.hpp"

#include <unordered_map>

namespace ferry::coll {
namespace {

// Handles that kept calls use. The last of them frees one that the user has let go of.
template <class Handle, int (*Free)(Handle*)>
class HeldHandles {
 public:
  static void hold(Handle handle) {
    const std::lock_guard lock(mutex);
    ++entries()[handle].holders;
  }

  static void release(Handle handle) {
    std::unique_lock lock(mutex);
    Entry& entry = entries()[handle];
    if (--entry.holders > 0) return;
    const bool freed = entry.freed;
    entries().erase(handle);
    lock.unlock();
    if (freed) Free(&handle);
  }

  static int free(Handle* handle, Handle null) {
    std::unique_lock lock(mutex);
    if (handle == nullptr || !entries().contains(*handle)) {
      lock.unlock();
      return Free(handle);
    }
    entries()[std::exchange(*handle, null)].freed = true;
    return MPI_SUCCESS;
  }

 private:
  struct Entry {
    int holders = 0;
    bool freed = false;
  };
  static std::unordered_map<Handle, Entry>& entries() {
    static auto* const instance = new std::unordered_map<Handle, Entry>;
    return *instance;
  }
  static inline std::mutex mutex;
};

int free_type_now(MPI_Datatype* type) { return PMPI_Type_free(type); }
int free_op_now(MPI_Op* op) { return PMPI_Op_free(op); }
using HeldTypes = HeldHandles<MPI_Datatype, free_type_now>;
using HeldOps = HeldHandles<MPI_Op, free_op_now>;

}  // namespace

KeptCall::KeptCall(const Call& call, const Shape& shape) : call_(call) {
  keep(call_.send, shape.send_blocks, send_);
  keep(call_.receive, shape.receive_blocks, receive_);
  for (MPI_Datatype type : held_types_) HeldTypes::hold(type);
  if (call_.reduces()) HeldOps::hold(call_.op);
}

KeptCall::~KeptCall() {
  for (MPI_Datatype type : held_types_) HeldTypes::release(type);
  if (call_.reduces()) HeldOps::release(call_.op);
}

void KeptCall::keep(Side& side, int blocks, Arrays& arrays) {
  // The host MPI checks a type even where there is no block of it.
  if (side.types == nullptr && !datatype::is_known_predefined(side.type)) held_types_.push_back(side.type);
  if (blocks == 0 || side.counts.missing() || side.displacements.missing()) return;
  side.counts.move_into(arrays.counts, blocks);
  side.displacements.move_into(arrays.displacements, blocks);
  if (side.types == nullptr) return;
  arrays.types.assign(side.types, side.types + blocks);
  side.types = arrays.types.data();
  held_types_.insert(held_types_.end(), side.types, side.types + blocks);
}

int free_type(MPI_Datatype* type) { return HeldTypes::free(type, MPI_DATATYPE_NULL); }

int free_op(MPI_Op* op) { return HeldOps::free(op, MPI_OP_NULL); }

}  // namespace ferry::coll
