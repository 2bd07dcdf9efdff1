#include "layout/cursor.hpp"

#include <algorithm>

#include "layout/table.hpp"

namespace ferry::layout {
namespace {

using Words = std::vector<std::uint64_t>;

std::uint64_t inverse_of(std::uint64_t bytes) { return UINT64_MAX / bytes; }

// The format is described in gpu/kernels/copy_job.hpp.
void encode(const Table& table, Words& words);

void encode(const Layout& child, Words& words) {
  const std::size_t start = words.size();
  words.insert(words.end(), {static_cast<std::uint64_t>(child.origin()), child.strides().size(), 0});
  std::size_t bytes = child.bytes();
  for (const Stride& stride : child.strides()) {
    bytes /= stride.count;
    words.insert(words.end(), {bytes, inverse_of(bytes), static_cast<std::uint64_t>(stride.step)});
  }
  if (!child.table()) return;
  words[start + gpu::child::table] = words.size() - start;
  encode(*child.table(), words);
}

void encode(const Table& table, Words& words) {
  const auto& entries = table.entries();
  const std::size_t start = words.size();
  const std::size_t size = entries[0].bytes;
  const bool uniform =
      std::ranges::all_of(entries, [&](const Table::Entry& entry) { return entry.bytes == size; });
  words.insert(words.end(), {entries.size(), inverse_of(size), uniform ? size : 0, 0});
  for (const Table::Entry& entry : entries) words.push_back(static_cast<std::uint64_t>(entry.offset));
  for (std::size_t i = 0; !uniform && i <= entries.size(); ++i) words.push_back(table.start_of(i));
  if (table.children().empty()) return;

  const std::size_t links = words.size();
  words[start + gpu::table::links] = links - start;
  words.resize(links + entries.size());
  Words child_at{0};
  for (const Layout& child : table.children()) {
    child_at.push_back(words.size() - start);
    encode(child, words);
  }
  for (std::size_t i = 0; i < entries.size(); ++i) words[links + i] = child_at[entries[i].child];
}

class ResidentTables {
 public:
  // 0 if there is no room.
  Address find(const std::shared_ptr<const Table>& table, gpu::Context& context) {
    const std::pair key{table->id(), &context};
    if (const auto found = resident_.find(key); found != resident_.end()) return found->second.space.start();
    std::erase_if(resident_, [](const auto& item) { return item.second.table.expired(); });
    Words words;
    encode(*table, words);
    const std::size_t bytes = words.size() * sizeof words[0];
    // Both may give up the lock, and another thread may bring the table meanwhile.
    gpu::BatchedStream& stream = context.stream(gpu::Traffic::upload);
    Lease space = context.pool().take(bytes);
    if (const auto found = resident_.find(key); found != resident_.end()) return found->second.space.start();
    if (!space) return 0;
    gpu::Completion upload;
    upload.add(stream, stream.add(gpu::Rows{{address_of(words.data())}, {space.start()}, bytes}, true));
    upload.wait();
    return resident_.emplace(key, Resident{table, std::move(space)}).first->second.space.start();
  }

 private:
  struct Resident {
    std::weak_ptr<const Table> table;
    Lease space;
  };
  std::map<std::pair<std::uint64_t, gpu::Context*>, Resident> resident_;
};

}  // namespace

std::optional<gpu::Cursor> cursor_for(Address base, const Layout& layout, std::size_t start,
                                      gpu::Context& context) {
  static auto* const tables = new ResidentTables;
  gpu::Cursor cursor{displaced(base, layout.origin()), start, 0, 0, {}};
  if (layout.contiguous()) cursor.origin += std::exchange(cursor.start, 0);
  std::size_t bytes = layout.bytes();
  for (const Stride& stride : layout.strides()) {
    bytes /= stride.count;
    cursor.levels[cursor.depth++] = {bytes, inverse_of(bytes), stride.step};
  }
  if (layout.table()) {
    cursor.table = tables->find(layout.table(), context);
    if (cursor.table == 0) return std::nullopt;
  }
  return cursor;
}

}  // namespace ferry::layout
