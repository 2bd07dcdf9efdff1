// The program's own memory pools.
#include "capture.hpp"
#include "memory.hpp"
#include "stream.hpp"

struct CUmemPoolHandle_st {
  int physical;
  bool shareable;
};

namespace ferry::sim {

FERRY_SIM_EXPORT CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return entry(__func__, [&] {
    *pool = new CUmemPoolHandle_st{physical_device(properties->location.id),
                                   properties->handleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
  });
}

FERRY_SIM_EXPORT CUresult cuMemPoolDestroy(CUmemoryPool pool) {
  return entry(__func__, [&] { delete pool; });
}

FERRY_SIM_EXPORT CUresult cuMemAllocFromPoolAsync(CUdeviceptr* start, std::size_t bytes, CUmemoryPool pool,
                                                  CUstream stream) {
  return entry(__func__, [&] {
    refuse_if_capturing(resolve(stream));
    const auto storage = std::make_shared<Storage>(pool->physical, bytes);
    Allocation& added = add_allocation({Origin::pool, storage->start(), storage->file->bytes(),
                                        context_of(resolve(stream)).ordinal, nullptr, storage});
    added.pool = pool;
    added.shareable = pool->shareable;
    *start = added.start;
  });
}

}  // namespace ferry::sim
