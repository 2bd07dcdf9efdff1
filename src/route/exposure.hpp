// A GPU buffer, described by its owner so that a peer can copy to or from it.
#pragma once
#include "layout/buffer.hpp"
#include "route/peers.hpp"

namespace ferry::route {

// Both throw a Refusal if the driver will not share the memory.
const gpu::Export& export_to(Links& links, int peer, const gpu::Memory& memory);
gpu::Imports::Handle import_from(Links& links, int peer, const gpu::Export& remote, gpu::Context& context);

// Call this before each note that describes buffers. It bounds what the peer keeps.
void limit_tables(Links& links, int peer);
// Sends the buffer's block table ahead if the peer lacks it, so `out` must not be the channel's.
void write_exposure(Links& links, int peer, const layout::Buffer& buffer, Writer& out);
// Does both, and sends `note` with the buffer as its body.
void send_exposure(Links& links, int peer, const Note& note, const layout::Buffer& buffer);

// A layout alone, for a letter that holds no other. Its block table goes ahead in the same way.
void write_layout(Links& links, int peer, const layout::Layout& layout, Writer& out);
layout::Layout read_layout(const Tables& tables, Reader& in);

struct MappedBuffer {
  SmallList<gpu::Imports::Handle> imports;
  layout::Buffer buffer;
};

// Throws an Error unless everything that the first `bytes` touch lies within mapped memory.
// SIZE_MAX stands for all of them.
MappedBuffer read_exposure(Links& links, int peer, const Tables& tables, Reader& body, std::size_t bytes,
                           gpu::Context& context);

// Takes the body of a `table` note.
void keep_table(Peer& peer, Reader& body);

}  // namespace ferry::route
