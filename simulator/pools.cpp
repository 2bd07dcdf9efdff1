// The program's own memory pools, which it may share.
#include <bit>

#include "capture.hpp"
#include "shareable.hpp"
#include "stream.hpp"

struct CUmemPoolHandle_st {
  int physical;
  bool shareable;
  int user = -1;  // of an imported one: the device that has been given access
};

namespace ferry::sim {
namespace {

struct PoolPointer {
  SharedFile::Key key;
  std::array<char, sizeof(CUmemPoolPtrExportData) - sizeof(SharedFile::Key)> unused;
};

Address add_to_pool(CUmemoryPool pool, int ordinal, const std::shared_ptr<Storage>& storage) {
  Allocation& added =
      add_allocation({Origin::pool, storage->start(), storage->file->bytes(), ordinal, nullptr, storage});
  added.pool = pool;
  added.shareable = pool->shareable;
  return added.start;
}

}  // namespace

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
    *start = add_to_pool(pool, context_of(resolve(stream)).ordinal,
                         std::make_shared<Storage>(pool->physical, bytes));
  });
}

FERRY_SIM_EXPORT CUresult cuMemPoolExportToShareableHandle(void* descriptor, CUmemoryPool pool,
                                                           CUmemAllocationHandleType type,
                                                           unsigned long long) {
  return entry(__func__, [&] {
    require(pool != nullptr && pool->shareable);
    export_range({.key = {}, .physical = pool->physical}, type, descriptor);
  });
}

FERRY_SIM_EXPORT CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool* pool, void* descriptor,
                                                             CUmemAllocationHandleType type,
                                                             unsigned long long) {
  return entry(__func__, [&] {
    *pool = new CUmemPoolHandle_st{import_range(descriptor, type).physical, false};
  });
}

FERRY_SIM_EXPORT CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc* access, std::size_t) {
  return entry(__func__, [&] {
    ordinal_to_import(pool->physical, access->location.id);
    pool->user = access->location.id;
  });
}

FERRY_SIM_EXPORT CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData* data, CUdeviceptr start) {
  return entry(__func__, [&] {
    const Allocation& found = allocation_at(start, {Origin::pool});
    require(found.shareable);
    *data = std::bit_cast<CUmemPoolPtrExportData>(PoolPointer{found.storage->file->key(), {}});
  });
}

FERRY_SIM_EXPORT CUresult cuMemPoolImportPointer(CUdeviceptr* start, CUmemoryPool pool,
                                                 CUmemPoolPtrExportData* data) {
  return entry(__func__, [&] {
    check_unsafe_call();
    require(pool->user >= 0);
    *start = add_to_pool(pool, pool->user, std::make_shared<Storage>(std::bit_cast<PoolPointer>(*data).key));
  });
}

}  // namespace ferry::sim
