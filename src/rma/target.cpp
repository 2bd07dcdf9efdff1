#include "rma/target.hpp"

#include "datatype/arithmetic.hpp"
#include "rma/arithmetic.hpp"
#include "runtime/engine.hpp"
#include "staging/pool.hpp"
#include "support/settings.hpp"
#include "transport/payload.hpp"
#include "transport/remote_buffer.hpp"

namespace ferry::rma {
namespace {

// An atomic call's work: the window's elements are copied out, combined, and copied back. A small
// one is computed on the host, which is as quick as a kernel and takes no turn on a shared GPU.
class AtomicUpdate {
 public:
  AtomicUpdate(OperationContext& op, const Command& command, const layout::Buffer& window,
               const datatype::Analysis& element)
      : op_(op), command_(command), window_(window), element_(element) {
    op.attempt([&] { prepare(); });
  }

  // What the window held, once `run` has ended.
  const layout::Buffer& before() const { return before_; }

  Task<> run(int peer) {
    gpu::Completion completion;
    const layout::Place in_window{window_, command_.at};
    const bool needs_before = command_.verb != Verb::accumulate || operation_ != MPI_REPLACE;
    if (needs_before && !in_place_) op_.start_copy(in_window, {before_}, command_.bytes, completion);
    if (command_.origin_combines) {
      co_await op_.end_of(completion);
      co_await transport::send_payload(op_, peer, command_.answer_topic(), before_);
    }
    co_await transport::receive_payload(op_, peer, command_.topic, operand_);
    co_await op_.end_of(completion);
    bool changes = false;
    op_.attempt([&] { changes = combine(completion); });
    co_await op_.end_of(completion);
    if (changes && !in_place_) op_.start_copy({operand_}, in_window, command_.bytes, completion);
    co_await op_.end_of(completion);
  }

 private:
  void prepare() {
    operation_ = op_with_code(command_.op);
    const datatype::Analysis& type = element_;
    if (type.layout.bytes() == 0 || type.layout.low() < 0 || type.layout.high() > type.extent)
      transport::protocol_error();
    count_ = command_.bytes / type.layout.bytes();
    if (command_.bytes % type.layout.bytes() != 0 ||
        std::cmp_greater(command_.bytes, engine().job.agreed().round_bytes) ||
        (command_.verb == Verb::swap && count_ != 1))
      transport::protocol_error();
    const auto operands = narrow<std::int64_t>(command_.verb == Verb::swap ? 2 : count_);
    const auto room = narrow<std::size_t>(operands * type.extent);
    gpu::Context* const context = window_.context();
    const bool computes = operation_ != MPI_REPLACE && operation_ != MPI_NO_OP;
    const auto& arithmetic = command_.arithmetic;
    const bool has_kernel = arithmetic && arithmetic->number <= gpu::last_with_kernel;
    on_gpu_ = command_.bytes > settings().eager_limit && window_.all_on_gpu() &&
              (!computes || (has_kernel && context->kernels().available()));
    const Address start = window_.contiguous_start() + command_.at;
    const bool lies_well = command_.verb == Verb::accumulate && computes && type.dense() &&
                           window_.contiguous_start() != 0 &&
                           start % std::min(type.layout.bytes(), sizeof(double)) == 0;
    if (on_gpu_) operand_room_ = staging::Block::on_device(room, context);
    if (on_gpu_ && !lies_well) before_room_ = staging::Block::on_device(room, context);
    on_gpu_ = operand_room_ && (lies_well || before_room_);
    in_place_ = on_gpu_ && lies_well;
    for (staging::Block* block : {&operand_room_, &before_room_}) {
      if (!on_gpu_) *block = staging::Block::on_host(room, context);
    }
    operand_ = operand_room_.view(type.times(operands));
    before_ = before_room_.view(type.times(narrow<std::int64_t>(count_)));
  }

  // Leaves the new elements in place of the operand, and returns whether there are any.
  bool combine(gpu::Completion& completion) {
    std::byte* const operand = pointer_to(operand_room_.start());
    const std::int64_t extent = element_.extent;
    if (command_.verb == Verb::swap)
      return std::memcmp(operand + extent, pointer_to(before_room_.start()), command_.bytes) == 0;
    if (operation_ == MPI_REPLACE || operation_ == MPI_NO_OP) return operation_ == MPI_REPLACE;
    if (command_.origin_combines) return true;
    const Address old = in_place_ ? window_.contiguous_start() + command_.at : before_room_.start();
    if (on_gpu_) {
      datatype::combine_on_gpu(*window_.context(), command_.arithmetic.value(), extent,
                               {old, address_of(operand), in_place_ ? old : address_of(operand), count_},
                               completion);
    } else {
      datatype::combine_on_host(command_.arithmetic.value(),
                                {old, address_of(operand), address_of(operand), count_});
    }
    return true;
  }

  OperationContext& op_;
  const Command& command_;
  const layout::Buffer& window_;
  const datatype::Analysis& element_;
  MPI_Op operation_ = MPI_NO_OP;
  std::size_t count_ = 0;
  bool on_gpu_ = false, in_place_ = false;
  staging::Block operand_room_, before_room_;
  layout::Buffer operand_, before_;
};

}  // namespace

// Commands begin in the order of their arrival, so an atomic one takes its turn before anything can wait.
Task<> carry_out_command(Service& service, const transport::ControlMessage& message) {
  OperationContext op;
  Reader in = message.body();
  in.get<MessageHeader>();
  const auto command = in.get<Command>();
  Sequencer::Turn turn;
  if (command.verb >= Verb::accumulate) turn.take(service.atomics_here());
  if (!engine().job.is_local(message.peer)) co_await mpi_thread();
  layout::Buffer window;
  datatype::Analysis element;
  op.attempt([&] {
    const layout::Layout layout = transport::read_layout(message.tables(), in);
    if (command.verb >= Verb::accumulate)
      element = {transport::read_layout(message.tables(), in), command.extent};
    if (command.at > layout.bytes() || command.bytes > layout.bytes() - command.at)
      transport::protocol_error();
    window = service.regions().locate(command.base, layout);
  });
  layout::Buffer answer = command.verb == Verb::get ? window : layout::Buffer();
  std::optional<AtomicUpdate> update;
  if (command.verb == Verb::put) co_await transport::receive_payload(op, message.peer, command.topic, window);
  if (command.verb >= Verb::accumulate) {
    co_await turn.comes();
    update.emplace(op, command, window, element);
    co_await update->run(message.peer);
    turn.release();
    if (command.verb != Verb::accumulate) answer = update->before();
  }
  co_await transport::send_payload(op, message.peer, command.answer_topic(), answer);
}

}  // namespace ferry::rma
