#include "gpu/context.hpp"

#include <algorithm>
#include <functional>
#include <unordered_map>

#include "gpu/node_gpu_table.hpp"
#include "gpu/platform.hpp"
#include "support/settings.hpp"

namespace ferry::gpu {
namespace {

constinit Context* last_found = nullptr;

Context& find_context(const Memory& memory) {
  static auto* const contexts = new std::unordered_map<std::uint64_t, Context>;
  ContextHandle* const handle = memory.owner != nullptr ? memory.owner : device().context_on(memory.ordinal);
  const std::uint64_t id = device().id_of(handle);
  const auto [found, is_new] = contexts->try_emplace(id, handle, id);
  const auto was_reset = [](const auto& each) { return each.second.is_primary() && !each.second.alive(); };
  const auto notify = on_reset.load();
  if (is_new && notify != nullptr && std::ranges::any_of(*contexts, was_reset)) notify();
  return *(last_found = &found->second);
}

Context& published(Context& context) {
  if (context.note_use()) publish_gpu(context.gpu(), context.under_mps());
  return context;
}

Context& context_in_use(const Memory& memory) {
  Context& context = published(find_context(memory));
  if (memory.on_gpu() && context.note_gpu_buffer() && settings().kernel_wait.count() > 0)
    unprepared_contexts->push_back(&context);
  return context;
}

}  // namespace

Context::Context(ContextHandle* handle, std::uint64_t id) : handle_(handle), id_(id) {
  const Current current(*this);
  facts_ = device().facts_of(handle);
}

const Context& Context::checked() const {
  if (!alive()) throw Error(Fault::device, "the GPU was reset while a message used it");
  return *this;
}

// If threads race, the first to finish wins. The others' streams stay unused, since their flags are pinned.
BatchedStream& Context::stream(Traffic traffic) {
  BatchedStream*& stream = streams_.at(static_cast<std::size_t>(traffic));
  if (stream != nullptr) {
    stream->set_up();
    return *stream;
  }
  auto created = std::make_unique<BatchedStream>(*this, traffic);
  created_streams_.push_back(std::move(created));
  if (stream == nullptr) stream = created_streams_.back().get();
  return *stream;
}

EventHandle* Context::record_event(StreamHandle* stream) {
  if (spare_events_.empty()) spare_events_.push_back(device().create_event());
  EventHandle* const event = spare_events_.back();
  device().record(event, stream);
  spare_events_.pop_back();
  return event;
}

bool Context::happened(EventHandle* event) const {
  const Current current(checked());
  return device().happened(event);
}

bool Context::has_failed() try {
  const Current current(checked());
  if (unrecorded_event_ == nullptr) unrecorded_event_ = device().create_event();
  device().happened(unrecorded_event_);
  return false;
} catch (const Error&) {
  return true;
}

// An allocation ends with the context that owns it, and its id is never used again.
Context& context_of(const Memory& memory) {
  if (memory.context != nullptr) return *memory.context;
  if (memory.owner == nullptr || memory.id == 0) return context_in_use(memory);
  static std::uint64_t last_id = 0;
  static Context* last = nullptr;
  if (memory.id != last_id) last = &context_in_use(memory);
  last_id = memory.id;
  return *last;
}

Context* latest_context() {
  return last_found != nullptr && last_found->alive() ? &published(*last_found) : nullptr;
}

void load_kernels_early() noexcept try {
  if (ContextHandle* const current = device().current_context())
    find_context({.owner = current}).kernels().available();
} catch (const Error&) {
  return;  // a call that needs the context meets the failure again
}

// A time-sliced GPU never becomes concurrent.
void prepare_contexts() noexcept {
  static constinit Backoff backoff(tuning::resource_backoff);
  if (backoff.lasts()) return;
  std::vector<Context*>& all = *unprepared_contexts;
  std::erase_if(
      all, [](Context* each) { return !each->alive() || sharing_of(each->gpu()) == Sharing::time_sliced; });
  const auto found = std::ranges::find_if(
      all, [](Context* each) { return each->under_mps() || sharing_of(each->gpu()) == Sharing::concurrent; });
  if (found == all.end()) return;
  Context& context = **found;
  all.erase(found);
  if (context.fused().prepare()) return;
  backoff.begin();
  all.push_back(&context);
}

void release(const Context& context, void (BlockingCalls::*call)(Address), Address start) noexcept {
  try {
    if (context.alive()) std::invoke(call, BlockingScope(context).operator->(), start);
  } catch (const Error&) {
    // The context is going.
  }
}

}  // namespace ferry::gpu
