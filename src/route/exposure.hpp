// A GPU buffer, described by its owner so that a peer can copy to or from it.
#pragma once
#include "layout/buffer.hpp"
#include "route/peers.hpp"

namespace ferry::route {

// Both throw a Refusal if the driver will not share the memory.
const gpu::Export& export_to(Links& links, int peer, const gpu::Memory& memory);
gpu::Imports::Handle import_from(Links& links, int peer, const gpu::Export& remote, gpu::Context& context);

// Sends `note` with the buffer as its body, after the buffer's block table if the peer lacks it.
void send_exposure(Links& links, int peer, const Note& note, const layout::Buffer& buffer);

struct MappedBuffer {
  SmallList<gpu::Imports::Handle> imports;
  layout::Buffer buffer;
};

// Throws an Error unless everything that the first `bytes` touch lies within mapped memory.
MappedBuffer read_exposure(Links& links, int peer, Reader& body, std::size_t bytes, gpu::Context& context);

// Takes the body of a `table` note.
void keep_table(Peer& peer, Reader& body);

}  // namespace ferry::route
