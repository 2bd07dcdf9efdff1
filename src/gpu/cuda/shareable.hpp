// The device's calls that share virtual memory and pools through file descriptors.
#pragma once
#include "gpu/device.hpp"

namespace ferry::gpu::cuda {

class ShareableCalls : public Device {
  ExportKind export_kind_of(Address address) noexcept final;
  MappedPart part_at(Address address) final;
  Descriptor export_part(Address start) final;
  Address open_parts(std::size_t bytes, const std::function<SizedDescriptor(std::size_t)>& part_at) final;
  void close_parts(Address start, std::size_t bytes) noexcept final;
  Descriptor export_pool_of(Address address) final;
  IpcHandle export_in_pool(Address start) final;
  PoolImport open_in_pool(const Descriptor& pool, const IpcHandle& allocation) final;
  void close_in_pool(const PoolImport& import) noexcept final;
};

}  // namespace ferry::gpu::cuda
