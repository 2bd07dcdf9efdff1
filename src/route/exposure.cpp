#include "route/exposure.hpp"

#include <algorithm>

#include "route/transfer.hpp"
#include "support/log.hpp"

namespace ferry::route {
namespace {

using layout::Layout;
using layout::Table;

// What a peer may be asked to keep.
constexpr std::size_t most_tables = 1024;
constexpr std::size_t most_table_entries = 2 * MiB;
constexpr unsigned deepest_nesting = 1000;

struct ShapeHead {
  std::int64_t origin;
  std::uint64_t leaf_bytes;
  std::uint64_t table;  // its id, or 0
  std::uint64_t depth;
};

struct RunOnWire {
  std::uint64_t bytes;
  Address base;
  gpu::Export allocation;
};

[[noreturn]] void reject() { throw Error(Fault::peer, "a peer described its buffer wrongly"); }

void write_shape(Writer& out, const Layout& layout) {
  out.put(ShapeHead{layout.origin(), layout.leaf_bytes(), layout.table() ? layout.table()->id() : 0,
                    layout.strides().size()});
  out.put_all(layout.strides());
}

template <class FindTable>
Layout read_shape(Reader& in, const FindTable& find_table) {
  const auto head = in.get<ShapeHead>();
  if (head.depth > gpu::max_levels) reject();
  const auto strides = in.get_all<layout::Stride>(head.depth);
  Layout layout = head.table == 0 ? Layout(head.leaf_bytes) : Layout(find_table(head.table));
  for (auto stride = strides.rbegin(); stride != strides.rend(); ++stride)
    layout = layout.repeated(stride->count, stride->step);
  return layout.shifted(head.origin);
}

void write_table(Writer& out, const Table& table) {
  out.put(table.entries().size());
  out.put_all(std::span(table.entries()));
  out.put(table.children().size());
  for (const Layout& child : table.children()) {
    write_shape(out, child);
    if (child.table()) write_table(out, *child.table());
  }
}

std::shared_ptr<const Table> read_table(Reader& in, unsigned depth) {
  if (depth > deepest_nesting) reject();
  auto entries = in.get_all<Table::Entry>(in.get<std::size_t>());
  std::vector<Layout> children;
  for (auto left = in.get<std::size_t>(); left > 0; --left) {
    children.push_back(read_shape(in, [&](std::uint64_t) { return read_table(in, depth + 1); }));
  }
  return std::make_shared<Table>(std::move(entries), std::move(children));
}

void send_table(Links& links, int rank, const Table& table) {
  Peer& peer = links.peers[rank];
  if (peer.tables_sent.contains(table.id())) return;

  links.channel.send(rank, {Verb::table}, [&](Writer& out) {
    out.put(table.id());
    write_table(out, table);
  });
  peer.tables_sent.insert(table.id());
  peer.table_entries_sent += table.entries().size();
}

void check_bounds(const Layout& layout, const layout::Run& run) {
  if (run.memory.covers(displaced(run.base, layout.low()), displaced(run.base, layout.high()))) return;
  layout.walk(run.start, run.bytes, [&](const layout::Blocks& blocks) {
    const Address first = displaced(run.base, blocks.offset);
    const Address last = displaced(first, static_cast<std::int64_t>(blocks.count - 1) * blocks.step);
    if (!run.memory.covers(std::min(first, last), std::max(first, last) + blocks.width)) reject();
  });
}

[[noreturn]] void give_up_ipc(const Error& error, bool lasting) {
  say_once("ipc", std::string(error.what()) +
                      "; messages will take a slower route. Let every rank of a node see all of its GPUs, in "
                      "one IPC namespace");
  throw Refusal{lasting};
}

}  // namespace

const gpu::Export& export_to(Links& links, int peer, const gpu::Memory& memory) {
  try {
    return links.exports.offer(memory, peer);
  } catch (const Error& error) {
    give_up_ipc(error, false);
  }
}

gpu::Imports::Handle import_from(Links& links, int peer, const gpu::Export& remote, gpu::Context& context) {
  try {
    auto import = links.imports.open(peer, remote, context);
    links.peers[peer].mapped_before = true;
    return import;
  } catch (const Error& error) {
    if (!links.peers[peer].mapped_before) give_up_ipc(error, true);
    // The peer is within reach, so the fault is this allocation's, as after a context was destroyed.
    say_once("ipc", std::string(error.what()) + "; messages in that buffer take a slower route");
    throw Refusal{false};
  } catch (const gpu::StillMapped&) {
    throw Refusal{false};
  }
}

void limit_tables(Links& links, int peer) {
  Peer& known = links.peers[peer];
  if (known.tables_sent.size() < most_tables && known.table_entries_sent < most_table_entries) return;
  links.channel.send(peer, {Verb::forget_tables});
  known.tables_sent.clear();
  known.table_entries_sent = 0;
}

void write_exposure(Links& links, int peer, const layout::Buffer& buffer, Writer& out) {
  write_shape(out, buffer.layout());
  for (const layout::Run& run : buffer.runs())
    out.put(RunOnWire{run.bytes, run.base, export_to(links, peer, run.memory)});
  if (buffer.layout().table()) send_table(links, peer, *buffer.layout().table());
}

void send_exposure(Links& links, int peer, const Note& note, const layout::Buffer& buffer) {
  const auto& table = buffer.layout().table();
  if (table && !links.peers[peer].tables_sent.contains(table->id())) limit_tables(links, peer);
  Writer draft = links.new_draft();
  write_exposure(links, peer, buffer, draft);
  links.channel.send(peer, note, [&](Writer& out) { out.put_all<std::byte>(links.draft); });
}

void write_layout(Links& links, int peer, const Layout& layout, Writer& out) {
  write_shape(out, layout);
  if (!layout.table() || links.peers[peer].tables_sent.contains(layout.table()->id())) return;
  limit_tables(links, peer);
  send_table(links, peer, *layout.table());
}

Layout read_layout(const Tables& tables, Reader& in) {
  return read_shape(in, [&](std::uint64_t id) {
    if (!tables.contains(id)) reject();
    return tables.at(id);
  });
}

MappedBuffer read_exposure(Links& links, int peer, const Tables& tables, Reader& body, std::size_t bytes,
                           gpu::Context& context) {
  Layout layout = read_layout(tables, body);
  if (bytes == SIZE_MAX) bytes = layout.bytes();
  MappedBuffer mapped;
  SmallList<layout::Run> runs;
  for (std::size_t start = 0; start < bytes; start += runs.back().bytes) {
    const auto sent = body.get<RunOnWire>();
    if (sent.bytes == 0 || sent.bytes > layout.bytes() - start) reject();
    const auto import = import_from(links, peer, sent.allocation, context);
    mapped.imports.push_back(import);
    runs.push_back({start, sent.bytes, import->translate(sent.base), import->memory()});
    check_bounds(layout, runs.back());
  }
  mapped.buffer = {std::move(layout), std::move(runs)};
  return mapped;
}

void keep_table(Peer& peer, Reader& body) {
  const auto id = body.get<std::uint64_t>();
  (*peer.tables_received)[id] = read_table(body, 0);
}

}  // namespace ferry::route
