#include "transport/remote_buffer.hpp"

#include <fmt/format.h>

#include "gpu/node_gpu_table.hpp"
#include "runtime/engine.hpp"
#include "support/process.hpp"
#include "support/vendor.hpp"

namespace ferry::transport {
namespace {

using layout::Layout;
using layout::Table;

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
  if (head.depth == 0 && head.table == 0 && head.origin == 0) return Layout(head.leaf_bytes);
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

// The peer keeps a bounded number. A message that it has received holds on to those of its time.
void send_table(int rank, const Table& table, bool may_forget) {
  Peer& peer = peer_of(rank);
  if (peer.tables_sent.contains(table.id())) return;
  if (may_forget && (peer.tables_sent.size() >= tuning::most_tables ||
                     peer.table_entries_sent >= tuning::most_table_entries)) {
    send(nullptr, rank, topics::forget_block_tables);
    peer.tables_sent.clear();
    peer.table_entries_sent = 0;
  }
  Bytes message;
  Writer out(message);
  out.put(table.id());
  write_table(out, table);
  send(nullptr, rank, topics::block_table, message);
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

// That holds for the whole node, so only the first rank to meet it says so. Returns false if it is not the
// cause.
bool blame_hidden_gpus(const Error& error) {
  const auto is_hidden = [](std::uint64_t gpu) { return gpu::device().label_of(gpu).empty(); };
  if (std::ranges::none_of(gpu::gpus_of_node(), is_hidden)) return false;
  if (engine().job.node().state_at(0).told_of_hidden_gpus.exchange(true)) return true;
  const bool under_slurm = !environment_variable("SLURM_STEP_ID").empty();
  say(fmt::format(
      "this node's ranks cannot see each other's GPUs{}, so IPC is refused and messages go "
      "through host memory ({}). {}",
      under_slurm ? ", as with srun --gpus-per-task" : "", error.what(),
      under_slurm
          ? "Use `srun --gpu-bind=none ferry run --bind-gpu`"
          : fmt::format("Leave them all in {}, and use `ferry run --bind-gpu`", vendor().visible_devices)));
  return true;
}

auto* const exports = new gpu::Exports;
auto* const imports = new gpu::Imports;

// A blocking call can make the first mapping, and leave no other work behind for the helper to notice.
gpu::Export export_range(int peer, const gpu::Memory& memory, Address from, Address to) try {
  if (exports->empty()) tell_helper();
  return exports->offer(memory, from, to, peer);
} catch (const Error& error) {
  if (memory.exportable)
    say_once("export", std::string(error.what()) + "; such memory will take a slower route");
  throw Refusal::this_time;  // as for a range with a hole
}

[[noreturn]] void refuse_import(int peer, const gpu::Export& remote, const Error& error) {
  if (error.fault() == Fault::memory) {
    gpu::say_gpu_is_full(error);
  } else if (remote.kind != gpu::ExportKind::ipc) {
    say_once("descriptors", std::string(error.what()) +
                                "; VMM memory takes two copies. Run a node's ranks as one user, in one "
                                "network namespace, and let each see all of its GPUs");
    send(nullptr, peer, topics::descriptors_refused);
  } else if (peer_of(peer).mapped_before) {
    // The peer is within reach, so the fault is this allocation's, as after a context was destroyed.
    say_once("ipc", std::string(error.what()) + "; messages in that buffer take a slower route");
  } else if (blame_hidden_gpus(error)) {
    throw Refusal::lasting;
  } else {
    say_once("ipc",
             std::string(error.what()) +
                 "; messages will take a slower route. Let every rank of a node see all of its GPUs, in "
                 "one IPC namespace");
    throw Refusal::lasting;
  }
  throw Refusal::this_time;
}

}  // namespace

// Only a buffer in one run has bounds that are known to lie in its allocation.
gpu::ExportKind export_kind_of(const layout::Buffer& buffer) {
  if (std::ranges::all_of(buffer.runs(), [](const layout::Run& run) { return run.memory.exportable; }))
    return gpu::ExportKind::ipc;
  if (buffer.runs().size() != 1) return gpu::ExportKind::none;
  const layout::Run& run = buffer.runs().front();
  return exports->kind_of(run.memory, displaced(run.base, buffer.layout().low()));
}

gpu::Export export_to(int peer, const gpu::Memory& memory) {
  return export_range(peer, memory, memory.start, memory.start + memory.bytes);
}

gpu::Imports::Handle import_from(int peer, const gpu::Export& remote, gpu::Context& context, Use use) try {
  if (imports->empty()) tell_helper();
  auto import = imports->open(peer, remote, context);
  peer_of(peer).mapped_before = true;
  if (use == Use::kernels && import->memory().context != &context) throw Refusal::this_time;
  return import;
} catch (const Error& error) {
  refuse_import(peer, remote, error);
} catch (const gpu::StillMapped&) {
  throw Refusal::this_time;
}

// Earlier parts of the message may need the tables that the peer has.
void write_layout(int peer, const Layout& layout, Bytes& message) {
  if (layout.table()) send_table(peer, *layout.table(), message.empty());
  Writer out(message);
  write_shape(out, layout);
}

Layout read_layout(const Tables& tables, Reader& in) {
  return read_shape(in, [&](std::uint64_t id) {
    if (!tables.contains(id)) reject();
    return tables.at(id);
  });
}

void describe(int peer, const layout::Buffer& buffer, Bytes& message) {
  constexpr std::size_t usual_bytes = 256;
  message.reserve(usual_bytes);
  write_layout(peer, buffer.layout(), message);
  for (const layout::Run& run : buffer.runs()) {
    const Address from = displaced(run.base, buffer.layout().low()),
                  to = displaced(run.base, buffer.layout().high());
    Writer(message).put(RunOnWire{run.bytes, run.base, export_range(peer, run.memory, from, to)});
  }
}

RemoteBuffer map_buffer(int peer, const Tables& tables, Reader& in, gpu::Context& context, Use use,
                        std::size_t bytes) {
  Layout layout = read_layout(tables, in);
  if (bytes == SIZE_MAX) bytes = layout.bytes();
  RemoteBuffer mapped;
  SmallList<layout::Run> runs;
  for (std::size_t start = 0; start < bytes; start += runs.back().bytes) {
    const auto sent = in.get<RunOnWire>();
    if (sent.bytes == 0 || sent.bytes > layout.bytes() - start) reject();
    const auto& import = mapped.imports.emplace_back() = import_from(peer, sent.allocation, context, use);
    runs.push_back({start, sent.bytes, import->translate(sent.base), import->memory()});
    check_bounds(layout, runs.back());
  }
  mapped.buffer = {std::move(layout), std::move(runs)};
  return mapped;
}

void listen_for_tables_and_frees() {
  subscribe(topics::freed_allocation, [](ControlMessage& message) {
    const auto id = message.body().get<std::uint64_t>();
    auto& mailbox = peer_of(message.peer).its_mailbox;
    if (mailbox && mailbox->grant.allocation.id == id) mailbox.reset();
    imports->forget(message.peer, id);
  });
  subscribe(topics::descriptors_refused, [](ControlMessage&) { exports->note_refusal(); });
  subscribe(topics::forget_block_tables,
            [](ControlMessage& message) { peer_of(message.peer).tables_received.reset(); });
  subscribe(topics::block_table, [](ControlMessage& message) {
    Reader in = message.body();
    const auto id = in.get<std::uint64_t>();
    std::shared_ptr<Tables>& tables = peer_of(message.peer).tables_received;
    if (!tables) tables = std::make_shared<Tables>();
    (*tables)[id] = read_table(in, 0);
  });
}

// After MPI_Finalize a peer may no longer read its messages.
bool sweep_mappings(bool in_pause) {
  for (const gpu::Exports::Freed& freed : exports->collect_freed()) {
    if (!engine().outlived_world) send(nullptr, freed.peer, topics::freed_allocation, bytes_of(freed.id));
  }
  auto closing = imports->take_forgotten(in_pause);
  if (!closing.empty()) unlocked([&] { closing.clear(); });
  return !exports->empty() || !imports->empty();
}

}  // namespace ferry::transport
