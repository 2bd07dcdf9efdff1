#include "datatype/data.hpp"

#include <unordered_map>

#include "compat/lazy_handle.hpp"
#include "datatype/arithmetic.hpp"
#include "datatype/contents.hpp"
#include "gpu/platform.hpp"

namespace ferry::datatype {
namespace {

// Predefined types last as long as the host MPI, so they are found without a lock or a call into MPI.
class PredefinedTypes {
 public:
  const Analysis* find(MPI_Datatype type) const {
    const std::size_t count = count_.load(std::memory_order_acquire);
    for (std::size_t i = 0; i < count; ++i) {
      if (types_[i] == type) return analyses_[i];
    }
    return nullptr;
  }

  // One thread at a time. Returns false when full.
  bool add(MPI_Datatype type, const Analysis* analysis) {
    const std::size_t count = count_.load();
    if (count == capacity) return false;
    if (count == 0) at_end_of_host_mpi([this] { clear(); });
    types_[count] = type;
    analyses_[count] = analysis;
    count_.store(count + 1, std::memory_order_release);
    return true;
  }

 private:
  void clear() {
    for (std::size_t left = count_.exchange(0); left > 0; --left) delete analyses_[left - 1];
  }

  static constexpr std::size_t capacity = 128;
  std::array<MPI_Datatype, capacity> types_{};
  std::array<const Analysis*, capacity> analyses_{};
  std::atomic<std::size_t> count_{0};
};

constinit PredefinedTypes predefined_types;

// The others' analyses are attributes. This finds them for a thread that may not ask the host MPI.
std::mutex attached_mutex;
auto* const attached_analyses = new std::unordered_map<MPI_Datatype, const Analysis*>;

const Analysis* attached_analysis(MPI_Datatype type) {
  const std::lock_guard lock(attached_mutex);
  const auto found = attached_analyses->find(type);
  if (found == attached_analyses->end()) throw Error(Fault::type, "Ferry could not analyse the datatype");
  return found->second;
}

int discard_analysis(MPI_Datatype type, int, void* analysis, void*) {
  const std::lock_guard lock(attached_mutex);
  attached_analyses->erase(type);
  delete static_cast<Analysis*>(analysis);
  return MPI_SUCCESS;
}

int attribute_key() {
  static constinit LazyHandle<int> lazy;
  return lazy.get(
      [](int* key) { return PMPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, discard_analysis, key, nullptr); },
      [](int* key) { return PMPI_Type_free_keyval(key); });
}

const Analysis* known_analysis(MPI_Datatype type) {
  if (const Analysis* analysis = predefined_types.find(type)) return analysis;
  if (!may_call_mpi()) return attached_analysis(type);
  void* analysis = nullptr;
  int found = 0;
  pass_on(PMPI_Type_get_attr(type, attribute_key(), &analysis, &found));
  return found != 0 ? static_cast<const Analysis*>(analysis) : nullptr;
}

// Settles a derived type from its bounds alone, if they are close together and on the host.
bool plainly_pageable(const Data& data) {
  MPI_Count low = 0;
  MPI_Count span = 0;
  MPI_Count unused = 0;
  MPI_Count extent = 0;
  pass_on(PMPI_Type_get_true_extent_x(data.type, &low, &span));
  pass_on(PMPI_Type_get_extent_x(data.type, &unused, &extent));
  if (extent < 0) return false;
  span = layout::checked_sum(span, layout::checked_product(data.count - 1, extent));
  const Address first = displaced(address_of(data.pointer), low);
  return std::cmp_less(span, gpu::address_block_bytes) && gpu::kind_of(first) == gpu::Kind::pageable &&
         gpu::kind_of(displaced(first, span - 1)) == gpu::Kind::pageable;
}

[[gnu::noinline]] gpu::Kind kind_by_layout(const Data& data) try {
  if (!is_predefined(data.type) && plainly_pageable(data)) return gpu::Kind::pageable;
  const layout::Buffer buffer = data.locate();
  if (buffer.touches_gpu()) return gpu::Kind::device;
  return buffer.pinned() ? gpu::Kind::pinned : gpu::Kind::pageable;
} catch (const Error& error) {
  if (!error.is_local_failure()) throw;
  return gpu::Kind::device;
}

[[gnu::noinline]] const Analysis& find_or_analyse(MPI_Datatype type) {
  if (const Analysis* known = known_analysis(type)) return *known;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (const Analysis* known = known_analysis(type)) return *known;
  auto analysis = std::make_unique<Analysis>(analyse(type));
  analysis->numeric = numeric_of(type);
  if (!is_predefined(type) || !predefined_types.add(type, analysis.get())) {
    pass_on(PMPI_Type_set_attr(type, attribute_key(), analysis.get()));
    const std::lock_guard attached_lock(attached_mutex);
    (*attached_analyses)[type] = analysis.get();
  }
  return *analysis.release();
}

}  // namespace

const Analysis& analysis_of(MPI_Datatype type) {
  const Analysis* const known = predefined_types.find(type);
  return known != nullptr ? *known : find_or_analyse(type);
}

const Analysis* if_known_predefined(MPI_Datatype type) { return predefined_types.find(type); }

std::int64_t extent_of(MPI_Datatype type) {
  if (is_known_predefined(type) || !may_call_mpi()) return analysis_of(type).extent;
  MPI_Count low = 0;
  MPI_Count extent = 0;
  pass_on(PMPI_Type_get_extent_x(type, &low, &extent));
  return extent;
}

std::size_t Data::bytes() const {
  if (count == 0) return 0;
  MPI_Count size = 0;
  if (const Analysis* known = may_call_mpi() ? predefined_types.find(type) : known_analysis(type)) {
    size = static_cast<MPI_Count>(known->layout.bytes());
  } else {
    pass_on(PMPI_Type_size_x(type, &size));
  }
  return static_cast<std::size_t>(layout::checked_product(count, size));
}

layout::Buffer Data::locate(std::span<const gpu::Memory> known) const {
  if (count == 0) return {};
  const Address base = address_of(pointer);
  const auto holding = [&](std::int64_t low, std::int64_t high) -> const gpu::Memory* {
    for (const gpu::Memory& memory : known) {
      if (memory.covers(displaced(base, low), displaced(base, high))) return &memory;
    }
    return nullptr;
  };
  const Analysis& analysis = analysis_of(type);
  if (analysis.extent > 0 && analysis.dense()) {  // most are, and this spares them three copies of a layout
    const std::int64_t bytes = layout::checked_product(narrow<std::uint64_t>(count), analysis.extent);
    if (const gpu::Memory* memory = holding(0, bytes))
      return {base, static_cast<std::size_t>(bytes), *memory};
  }
  layout::Layout layout = analysis.times(count);
  if (const gpu::Memory* memory = layout.bytes() > 0 ? holding(layout.low(), layout.high()) : nullptr)
    return layout::Buffer::in_one_run(base, std::move(layout), *memory);
  return layout::Buffer::locate(base, std::move(layout));
}

gpu::Kind Data::kind() const {
  if (count == 0 || !valid() || !gpu::driver_in_use()) return gpu::Kind::pageable;
  LazyTicks now;
  return is_known_predefined(type) ? gpu::kind_of_buffer(address_of(pointer), now) : kind_by_layout(*this);
}

int ask_about_message(const Data& data, MPI_Comm alone) {
  return FERRY_LARGE(PMPI_Send)(data.pointer, host_count(data.count), data.type, MPI_PROC_NULL, 0, alone);
}

KeptData::KeptData(const Data& data) : data_(data) {
  if (!data.valid() || is_predefined(data.type)) return;
  pass_on(PMPI_Type_dup(data.type, &data_.type));
  type_ = std::make_shared<OwnedType>(data_.type);
}

}  // namespace ferry::datatype
