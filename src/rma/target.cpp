#include "rma/target.hpp"

#include "datatype/arithmetic.hpp"
#include "gpu/context.hpp"
#include "rma/arithmetic.hpp"
#include "rma/service.hpp"
#include "route/exposure.hpp"
#include "support/settings.hpp"
#include "team/scratch.hpp"

namespace ferry::rma {
namespace {

// An atomic call's work: the window's elements are copied out, combined, and copied back. A small
// one is computed on the host, which is as quick as a kernel and takes no turn on a shared GPU.
class Update {
 public:
  Update(team::Effort& effort, const Order& order, const layout::Buffer& window)
      : effort_(effort), order_(order), window_(window) {
    effort.attempt([&] { prepare(); });
  }

  // What the window held, once `run` has ended.
  const layout::Buffer& before() const { return before_; }

  team::Task<> run(int peer, Reader& payload) {
    gpu::Completion completion;
    const bool needs_before = order_.verb != Verb::accumulate || op_ != MPI_REPLACE;
    if (needs_before && !in_place_) effort_.copy({window_, order_.at}, {before_}, order_.bytes, completion);
    co_await Payload::unload(effort_, peer, payload, operand_);
    co_await copies_of(effort_, completion);
    bool changes = false;
    effort_.attempt([&] { changes = combine(completion); });
    co_await copies_of(effort_, completion);
    if (changes && !in_place_) effort_.copy({operand_}, {window_, order_.at}, order_.bytes, completion);
    co_await copies_of(effort_, completion);
  }

 private:
  void prepare() {
    op_ = op_with_code(order_.op);
    element_ = element_with_code(order_.element);
    const datatype::Analysis& type = datatype::analysis_of(element_);
    count_ = order_.bytes / type.layout.bytes();
    if (order_.bytes % type.layout.bytes() != 0 ||
        std::cmp_greater(order_.bytes, team::Effort::terms().round_bytes) ||
        (order_.verb == Verb::swap && count_ != 1))
      throw Error(Fault::peer, "a peer broke the protocol");
    const auto operands = narrow<std::int64_t>(order_.verb == Verb::swap ? 2 : count_);
    const auto room = narrow<std::size_t>(operands * type.extent);
    gpu::Context* const context = window_.context();
    const bool computes = op_ != MPI_REPLACE && op_ != MPI_NO_OP;
    if (computes) arithmetic_ = datatype::arithmetic_of(element_, op_);
    on_gpu_ = order_.bytes > settings().eager_limit && window_.all_on_gpu() &&
              (!computes || (arithmetic_ && context->kernels().available()));
    const Address start = window_.contiguous_start() + order_.at;
    const bool lies_well = order_.verb == Verb::accumulate && computes && type.dense() &&
                           window_.contiguous_start() != 0 &&
                           start % std::min(type.layout.bytes(), sizeof(double)) == 0;
    if (on_gpu_) operand_room_ = team::Scratch::near(room, context);
    if (on_gpu_ && !lies_well) before_room_ = team::Scratch::near(room, context);
    on_gpu_ = operand_room_.on_gpu() && (lies_well || before_room_.on_gpu());
    in_place_ = on_gpu_ && lies_well;
    for (team::Scratch* scratch : {&operand_room_, &before_room_}) {
      if (!on_gpu_) *scratch = team::Scratch::on_host(room, context);
    }
    operand_ = operand_room_.holding(type.times(operands));
    if (!in_place_) before_ = before_room_.holding(type.times(narrow<std::int64_t>(count_)));
  }

  // Leaves the new elements in place of the operand, and returns whether there are any.
  bool combine(gpu::Completion& completion) {
    std::byte* const operand = pointer_to(operand_room_.start());
    if (order_.verb == Verb::swap) {
      const auto extent = narrow<std::size_t>(datatype::analysis_of(element_).extent);
      return std::memcmp(operand + extent, pointer_to(before_room_.start()), order_.bytes) == 0;
    }
    if (op_ == MPI_REPLACE || op_ == MPI_NO_OP) return op_ == MPI_REPLACE;
    if (!on_gpu_) {
      check_mpi(
          PMPI_Reduce_local(pointer_to(before_room_.start()), operand, narrow<int>(count_), element_, op_));
      return true;
    }
    const Address old = in_place_ ? window_.contiguous_start() + order_.at : before_room_.start();
    gpu::ReduceJob job{};
    job.end = count_;
    job.element_bytes = narrow<std::uint32_t>(datatype::analysis_of(element_).extent);
    job.member_count = 2;
    job.arithmetic = arithmetic_.value();
    job.members[0].input = old;
    job.members[1] = {operand_room_.start(), in_place_ ? old : operand_room_.start(), 0, count_};
    gpu::BatchedStream& lane = window_.context()->stream(gpu::Traffic::on_device);
    completion.add(lane, lane.add(job));
    return true;
  }

  team::Effort& effort_;
  const Order& order_;
  const layout::Buffer& window_;
  MPI_Op op_ = MPI_NO_OP;
  MPI_Datatype element_ = MPI_DATATYPE_NULL;
  std::optional<gpu::Arithmetic> arithmetic_;
  std::size_t count_ = 0;
  bool on_gpu_ = false, in_place_ = false;
  team::Scratch operand_room_, before_room_;
  layout::Buffer operand_, before_;
};

void write_outcome(const std::exception_ptr& failure, Writer& out) {
  Outcome outcome{failure ? 1U : 0U, Fault::peer, 0};
  std::string text;
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const Error& error) {
    outcome.fault = error.fault();
    text = error.what();
  } catch (...) {
    text = "it ran out of memory, or its MPI failed";
  }
  outcome.text_bytes = text.size();
  out.put(outcome);
  out.put_all<char>(text);
}

}  // namespace

team::Task<> serve_order(Service& service, Heading heading, route::Letter letter,
                         std::optional<std::uint64_t> place) {
  const int peer = service.job_rank(heading.rank);
  team::Effort effort(nullptr);
  Reader in(letter.body);
  Order order{};
  layout::Buffer window;
  effort.attempt([&] {
    order = in.get<Order>();
    const layout::Layout layout = route::read_layout(*letter.tables, in);
    if (order.at > layout.bytes() || order.bytes > layout.bytes() - order.at)
      throw Error(Fault::peer, "a peer broke the protocol");
    window = service.holdings().locate(order.base, layout);
  });

  layout::Buffer answer;
  std::optional<Update> update;
  if (place) {
    co_await team::Until([&] { return service.atomic_line().is_first(*place); });
    update.emplace(effort, order, window);
    co_await update->run(peer, in);
    service.atomic_line().move_on();
    if (order.verb != Verb::accumulate) answer = update->before();
  } else {
    co_await Payload::unload(effort, peer, in, window);
    if (order.verb == Verb::get) answer = window;
  }

  Payload payload;
  co_await payload.load(effort, peer, answer);
  service.write(heading.rank, Subject::reply, heading.serial, [&](Writer& out) {
    write_outcome(effort.failure(), out);
    payload.write(out);
  });
  co_await payload.delivered(effort);
}

}  // namespace ferry::rma
