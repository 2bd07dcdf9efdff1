#include "gpu/batched_stream.hpp"

#include <algorithm>

#include "gpu/context.hpp"
#include "gpu/platform.hpp"
#include "support/lock.hpp"
#include "support/log.hpp"

namespace ferry::gpu {
namespace {

std::vector<BatchedStream*>& open_streams() {
  static auto* const streams = new std::vector<BatchedStream*>;
  return *streams;
}

}  // namespace

BatchedStream::BatchedStream(Context& context, Traffic traffic)
    : context_(context), traffic_(traffic), flag_(page_bytes()) {
  if (traffic == Traffic::ordered) own_stream_ = legacy_stream();
  set_up();
}

void BatchedStream::take_resources() {
  StreamHandle* stream = own_stream_;
  Address flag = flag_on_device_;
  try {
    const BlockingScope blocking(context_);
    if (flag == 0) flag = blocking->map_flag(flag_.start(), flag_.bytes());
    if (stream == nullptr) stream = blocking->create_stream(true);
  } catch (const Error& error) {
    error.fault() == Fault::memory
        ? say_gpu_is_full(error)
        : say_once("streams", std::string(error.what()) + "; copies take the default stream meanwhile");
  }
  own_stream_ = stream;
  flag_on_device_ = flag;
  if (stream == nullptr || (flag == 0 && !polling_is_withheld())) setting_up_.failed();
}

// Batches must end in their order.
void BatchedStream::choose_stream(bool is_idle) {
  if (own_stream_ != nullptr && is_idle) {
    stream_ = own_stream_;
  } else if (context_.default_stream().is_barred()) {
    throw Error(Fault::memory, "the GPU has no room for a stream, and a capture bars the default one");
  }
}

BatchedStream::Batch BatchedStream::add(const Rows& rows, bool upload) {
  const bool allow_pitch = traffic_ == Traffic::download || traffic_ == Traffic::upload;
  if (copies_.empty() || !copies_.back().rows.absorb(rows, allow_pitch)) copies_.push_back({rows, upload});
  return joined(rows.width * rows.count);
}

BatchedStream::Batch BatchedStream::add(const CopyJob& job) {
  jobs_.push_back(job);
  return joined(job.bytes);
}

BatchedStream::Batch BatchedStream::add(const BlockCopy& copy) {
  blocks_.push_back(copy);
  return joined(copy.bytes);
}

BatchedStream::Batch BatchedStream::add(const ReduceJob& job) {
  reductions_.push_back(job);
  return joined((job.end - job.first) * job.element_bytes * job.member_count);
}

BatchedStream::Batch BatchedStream::joined(std::size_t bytes) {
  if (std::ranges::find(open_streams(), this) == open_streams().end()) open_streams().push_back(this);
  const Batch batch = submitted_ + 1;
  open_bytes_ += bytes;
  if (traffic_ != Traffic::on_device && open_bytes_ >= tuning::pcie_batch_bytes) submit();
  return batch;
}

bool BatchedStream::launch_kernels() {
  static_assert(traffic_kinds <= signal_counters);
  Launching launching{stream_};
  const auto signalling_if = [&](bool last) -> Launching& {
    if (last) launching.signal = {flag_on_device_, submitted_, static_cast<std::uint32_t>(traffic_)};
    return launching;
  };
  Kernels& kernels = context_.kernels();
  kernels.copy(jobs_, signalling_if(blocks_.empty() && reductions_.empty()));
  kernels.spread(blocks_, signalling_if(reductions_.empty()));
  for (ReduceJob& job : reductions_) kernels.reduce(job, signalling_if(&job == &reductions_.back()));
  return launching.signalled;
}

void BatchedStream::submit() noexcept {
  if (copies_.empty() && jobs_.empty() && blocks_.empty() && reductions_.empty()) return;
  ++submitted_;
  try {
    const Current current(context_.checked());
    if (stream_ != own_stream_) choose_stream(finished_ + 1 == submitted_);
    queued_ = submitted_;
    const Batch earlier = std::exchange(unflagged_, submitted_);
    for (const Copy& copy : copies_) device().copy(copy.rows, copy.upload, stream_);
    if (!launch_kernels() && flag_on_device_ != 0 &&
        !device().write_flag(flag_on_device_, submitted_, stream_))
      flag_on_device_ = 0;
    if (flag_on_device_ != 0) unflagged_ = earlier;
  } catch (...) {
    failures_[submitted_] = std::current_exception();
  }
  if (traffic_ == Traffic::on_device && finished_ + 1 == submitted_)
    turn_timer_.start(submitted_, open_bytes_);
  if (times_waits() && finished_ + 1 == submitted_)
    stopwatch_.expect(tuning::longest_small_copy_ticks + open_bytes_ / tuning::copy_bytes_per_tick);
  copies_.clear();
  jobs_.clear();
  blocks_.clear();
  reductions_.clear();
  open_bytes_ = 0;
  polls_ = 0;
}

bool BatchedStream::finished(Batch batch) noexcept {
  if (batch <= finished_) return true;
  if (batch > submitted_) return false;
  auto& flag = *reinterpret_cast<Batch*>(pointer_to(flag_.start()));
  finished_ = std::max(finished_, std::atomic_ref(flag).load(std::memory_order_acquire));
  if (finished_ >= queued_) finished_ = submitted_;
  if (batch > finished_ && (finished_ < unflagged_ || ++polls_ % tuning::polls_per_stream_query == 0))
    ask_driver();
  turn_timer_.observed(finished_);
  if (times_waits()) stopwatch_.look(finished_ == submitted_);
  return batch <= finished_;
}

void BatchedStream::ask_driver() noexcept {
  try {
    const Current current(context_.checked());
    if (stream_ == legacy_stream() && context_.default_stream().is_barred()) return;
    if (!device().idle(stream_, "copying GPU memory")) return;
  } catch (...) {
    for (Batch batch = finished_ + 1; batch <= submitted_; ++batch)
      failures_.emplace(batch, std::current_exception());
  }
  finished_ = submitted_;
}

void BatchedStream::check_batch(Batch batch) const {
  if (const auto found = failures_.find(batch); found != failures_.end())
    std::rethrow_exception(found->second);
}

void submit_streams() noexcept {
  for (BatchedStream* stream : open_streams()) stream->submit();
  open_streams().clear();
}

void Completion::add(BatchedStream& stream, BatchedStream::Batch batch) {
  for (Part& part : parts_) {
    if (part.stream == &stream) {
      part.last = batch;
      return;
    }
  }
  parts_.push_back({&stream, batch, batch});
}

bool Completion::done() {
  if (parts_.empty()) return true;
  if (!std::ranges::all_of(parts_, [](const Part& part) { return part.stream->finished(part.last); }))
    return false;
  for (const Part& part : std::exchange(parts_, {})) {
    for (BatchedStream::Batch batch = part.first; batch <= part.last; ++batch)
      part.stream->check_batch(batch);
  }
  return true;
}

void Completion::wait() {
  for (; !done(); submit_streams()) {
    if (Lock::contended()) Lock::yield();
  }
}

void Completion::drain() noexcept {
  for (const Part& part : parts_) {
    while (!part.stream->finished(part.last)) submit_streams();
  }
}

}  // namespace ferry::gpu
