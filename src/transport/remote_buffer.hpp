// A GPU buffer, described by its owner so that a peer on the node can map it, and copy to or from it.
#pragma once
#include "gpu/ipc.hpp"
#include "transport/transfer.hpp"

namespace ferry::transport {

struct RemoteBuffer {
  SmallList<gpu::Imports::Handle> imports;
  layout::Buffer buffer;
  Bytes copy{};  // what `buffer` points into, where the peer has sent the bytes themselves
};

// What a peer can map all of it by.
gpu::ExportKind export_kind_of(const layout::Buffer& buffer);

// Whether the context's own kernels must reach a mapping.
enum class Use : std::uint8_t { kernels, copies };

// These four throw a Refusal if the driver will not share the memory.
gpu::Export export_to(int peer, const gpu::Memory& memory);
gpu::Imports::Handle import_from(int peer, const gpu::Export& remote, gpu::Context& context,
                                 Use use = Use::kernels);
// Appends to a control message. A block table that the peer lacks is sent ahead of it.
void describe(int peer, const layout::Buffer& buffer, Bytes& message);
// Throws an Error unless all that the first `bytes` touch lies within mapped memory.
RemoteBuffer map_buffer(int peer, const Tables& tables, Reader& in, gpu::Context& context,
                        Use use = Use::kernels, std::size_t bytes = SIZE_MAX);

// The same for a layout alone.
void write_layout(int peer, const layout::Layout& layout, Bytes& message);
layout::Layout read_layout(const Tables& tables, Reader& in);

// With the channel.
void listen_for_tables_and_frees();
// The helper's sweep: tells peers which mapped allocations have been freed, and closes the mappings that they
// have told this rank of. Returns whether any mappings are left.
bool sweep_mappings(bool in_pause);

}  // namespace ferry::transport
