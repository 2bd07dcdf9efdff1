#include "rma/operation.hpp"

#include "datatype/arithmetic.hpp"
#include "rma/arithmetic.hpp"
#include "runtime/blocking.hpp"
#include "runtime/engine.hpp"
#include "staging/chunk_pipeline.hpp"
#include "transport/payload.hpp"
#include "transport/remote_buffer.hpp"
#include "transport/selection.hpp"

namespace ferry::rma {
namespace {

class RmaOperation final : public Operation {
 public:
  RmaOperation(Service& service, const Access& access, Target target, MPI_Datatype element)
      : service_(service),
        call_(access.name),
        rank_(access.rank),
        peer_(service.group().job_rank(rank_)),
        has_request_(access.has_request),
        command_{access.verb, 0, false, 0, {}, target.base, 0, access.bytes()},
        target_(std::move(target)),
        origin_(access.origin.locate()),
        compare_(access.compare.locate()),
        result_(access.result.locate()) {
    record.start();
    for (layout::Buffer* buffer : {&origin_, &compare_, &result_}) follow(*buffer, false);
    if (rank_ == service.rank()) service.regions().add_to(dependency);
    if (access.is_atomic()) {
      command_.op = code_of_op(access.op);
      element_type_ = element;
      element_ = &datatype::analysis_of(element);
      command_.extent = element_->extent;
      command_.arithmetic = datatype::host_arithmetic_of(element, access.op);
      command_.origin_combines = !command_.arithmetic && datatype::is_predefined_op(access.op);
    }
    serial_ = service.begin_operation(rank_);
    if (access.is_atomic()) turn_.take(service.atomics_to(rank_));
  }

  // It keeps the operation alive, which may have no request.
  static Task<> run_to_end(std::shared_ptr<RmaOperation> own, Task<> work) {
    RmaOperation& op = *own;
    co_await work;
    op.turn_.release();
    op.import_.reset();
    op.entry.bytes = op.command_.bytes;
    if (!op.failed()) report(op.call_, op.rank_, op.entry);
    op.poll();
    op.service_.end_operation(op.serial_, op.has_request_ ? nullptr : op.error());
  }

  Task<> access_target() {
    if (!engine().job.is_local(peer_) || command_.origin_combines) co_await mpi_thread();
    co_await streams();
    co_await Until([this] { return !service_.epochs().awaits_post(rank_) && turn_.has_come(); });
    if (command_.verb >= Verb::accumulate) {
      took(Route::served, "the target makes atomic calls one at a time");
      Task<> atomic = command_.verb == Verb::swap ? swap() : update_in_chunks();
      co_await atomic;
      co_return;
    }
    const bool puts = command_.verb == Verb::put;
    const layout::Buffer& own = puts ? origin_ : result_;
    layout::Buffer theirs;
    attempt([&] { theirs = reach_target(own); });
    Task<> moving = entry.route == Route::served
                        ? send_command(0, command_.bytes, origin_, result_)
                        : copy({puts ? own : theirs}, {puts ? theirs : own}, command_.bytes);
    co_await moving;
  }

 private:
  // Chooses the route, and unless that is `served`, returns the target's memory.
  layout::Buffer reach_target(const layout::Buffer& own) try {
    gpu::Context* const context = own.context() != nullptr ? own.context() : service_.regions().context();
    const auto [route, why] =
        transport::select_one_sided(peer_, target_.allocation.bytes != 0, context != nullptr);
    took(route, why);
    if (route == Route::self) return service_.regions().locate(target_.base, target_.layout);
    if (route == Route::served) return {};
    import_ = transport::import_from(peer_, target_.allocation, *context, transport::Use::copies);
    const Address base = import_->translate(target_.base);
    if (!import_->memory().covers(displaced(base, target_.layout.low()),
                                  displaced(base, target_.layout.high())))
      throw Error(Fault::peer, "a peer described its window wrongly");
    return layout::Buffer::in_one_run(base, target_.layout, import_->memory());
  } catch (transport::Refusal refusal) {
    if (refusal == transport::Refusal::lasting) transport::peer_of(peer_).ipc_refusal.begin();
    took(Route::served, "the driver refused to map the target's memory");
    return {};
  }

  Task<> swap() {
    staging::Block block;
    layout::Buffer pair;
    attempt([&] {
      block = staging::Block::on_host(2 * command_.bytes, staging::gpu_context_of(origin_));
      pair = block.view(2 * command_.bytes);
    });
    gpu::Completion completion;
    start_copy({origin_}, {pair}, command_.bytes, completion);
    start_copy({compare_}, {pair, command_.bytes}, command_.bytes, completion);
    co_await end_of(completion);
    co_await send_command(0, command_.bytes, pair, result_);
  }

  // The target holds two copies of a chunk, which must fit its device pool.
  Task<> update_in_chunks() {
    const std::size_t each = element_->layout.bytes();
    const std::size_t most = narrow<std::size_t>(engine().job.agreed().round_bytes) / 2 / each * each;
    return staging::pipeline({command_.bytes, most, 1},
                             [this](staging::Chunk& chunk) { return update_chunk(chunk); });
  }

  // A stretch of a buffer's packed form as a buffer of its own: the bytes themselves, or room for them.
  layout::Buffer part_of(const layout::Buffer& whole, const staging::Chunk& chunk, staging::Block& room) {
    if (whole.bytes() == 0 || chunk.size == whole.bytes()) return whole;
    if (whole.layout().contiguous())
      return whole.part(
          chunk.position,
          layout::Layout(chunk.size).shifted(whole.layout().origin() + narrow<std::int64_t>(chunk.position)));
    layout::Buffer part;
    attempt([&] {
      room = staging::Block::near(chunk.size, staging::gpu_context_of(whole));
      part = room.view(chunk.size);
    });
    return part;
  }

  Task<> update_chunk(staging::Chunk& chunk) {
    staging::Block out_room;
    staging::Block in_room;
    const layout::Buffer out = part_of(origin_, chunk, out_room);
    const layout::Buffer in = part_of(result_, chunk, in_room);
    Task<> packing = copy({origin_, chunk.position}, {out}, out_room ? chunk.size : 0);
    co_await packing;
    co_await send_command(chunk.position, chunk.size, out, in);
    Task<> unpacking = copy({in}, {result_, chunk.position}, in_room ? chunk.size : 0);
    co_await unpacking;
  }

  // The target's other atomic calls wait meanwhile.
  Task<> combine_for_target(const Command& command, const layout::Buffer& operand) {
    Obligation obligation;
    if (!engine().job.is_local(peer_)) obligation.meet();
    const auto count = narrow<std::int64_t>(command.bytes / element_->layout.bytes());
    const std::int64_t room = count * element_->extent;
    staging::Block block;
    layout::Buffer before;
    layout::Buffer after;
    attempt([&] {
      block = staging::Block::on_host(narrow<std::size_t>(2 * room), staging::gpu_context_of(operand));
      before = block.view(element_->times(count));
      after = block.view(element_->times(count), room);
    });
    co_await transport::receive_payload(*this, peer_, command.answer_topic(), before);
    Task<> download = copy({operand}, {after}, command.bytes);
    co_await download;
    attempt([&] {
      check_mpi(PMPI_Reduce_local(pointer_to(block.start()), pointer_to(displaced(block.start(), room)),
                                  narrow<int>(count), element_type_, op_with_code(command.op)));
    });
    obligation.meet();
    co_await transport::send_payload(*this, peer_, command.topic, after);
  }

  Task<> send_command(std::size_t at, std::size_t bytes, const layout::Buffer& out,
                      const layout::Buffer& in) {
    if (failed()) co_return;
    Command command = command_;
    command.at = at;
    command.bytes = bytes;
    command.topic = service_.new_topic();
    transport::Bytes message;
    transport::write_layout(peer_, target_.layout, message);
    if (element_ != nullptr) transport::write_layout(peer_, element_->layout, message);
    message.insert(message.begin(), bytes_of(command).begin(), bytes_of(command).end());
    service_.send(rank_, MessageKind::command, message);
    if (at + bytes == command_.bytes) turn_.release();
    if (command.origin_combines) {
      co_await combine_for_target(command, out);
    } else if (command.verb != Verb::get) {
      co_await transport::send_payload(*this, peer_, command.topic, out);
    }
    co_await transport::receive_payload(*this, peer_, command.answer_topic(), in);
  }

  Service& service_;
  const char* call_;
  int rank_, peer_;
  bool has_request_;
  Command command_;
  Target target_;
  layout::Buffer origin_, compare_, result_;
  const datatype::Analysis* element_ = nullptr;  // of an atomic call
  MPI_Datatype element_type_ = MPI_DATATYPE_NULL;
  std::uint64_t serial_ = 0;
  Sequencer::Turn turn_;
  gpu::Imports::Handle import_;
};

}  // namespace

// Only the first of a burst starts at once. The rest collect, to share a question to the default
// stream and a batch of copies.
std::shared_ptr<Operation> start_operation(Service& service, const Access& access, Target target,
                                           MPI_Datatype element) {
  const auto op = std::make_shared<RmaOperation>(service, access, std::move(target), element);
  spawn(RmaOperation::run_to_end(op, op->in_background(op->access_target())));
  if (service.has_one_operation()) advance();
  return op;
}

}  // namespace ferry::rma
