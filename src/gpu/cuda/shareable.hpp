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
};

}  // namespace ferry::gpu::cuda
