// Stream memory operations: a stream writes a word, or waits for one.
#include <atomic>
#include <span>

#include "memory.hpp"
#include "stream.hpp"

namespace ferry::sim {
namespace {

struct WordOperation {
  bool waits;
  std::size_t bytes;
  Address address;
  std::uint64_t value;
  unsigned flags;

  void check() const {
    const Allocation* found = find_allocation(address);
    require(found != nullptr && found->origin != Origin::managed && address % bytes == 0);
    translate(address, bytes, CUDA_ERROR_INVALID_VALUE);
    require(!waits || (flags & CU_STREAM_WAIT_VALUE_FLUSH) == 0, CUDA_ERROR_NOT_SUPPORTED);
    require(waits ? flags <= CU_STREAM_WAIT_VALUE_NOR : flags == CU_STREAM_WRITE_VALUE_DEFAULT);
  }

  // Returns false if it has to wait.
  bool run() const {
    return bytes == sizeof(std::uint32_t) ? run_on<std::uint32_t>() : run_on<std::uint64_t>();
  }

  template <class Word>
  bool run_on() const {
    require(find_allocation(address) != nullptr, CUDA_ERROR_ILLEGAL_ADDRESS);
    const std::atomic_ref word(
        *reinterpret_cast<Word*>(translate(address, bytes, CUDA_ERROR_ILLEGAL_ADDRESS)));
    const auto operand = static_cast<Word>(value);
    if (!waits) {
      word.store(operand, std::memory_order_release);
      return true;
    }
    const Word seen = word.load(std::memory_order_acquire);
    switch (flags) {
      case CU_STREAM_WAIT_VALUE_EQ: return seen == operand;
      case CU_STREAM_WAIT_VALUE_AND: return (seen & operand) != 0;
      case CU_STREAM_WAIT_VALUE_NOR: return ~(seen | operand) != 0;
      default: return static_cast<std::make_signed_t<Word>>(seen - operand) >= 0;
    }
  }
};

WordOperation word_operation(const CUstreamBatchMemOpParams& given) {
  const auto& wait = given.waitValue;
  const auto& write = given.writeValue;
  switch (given.operation) {
    case CU_STREAM_MEM_OP_WAIT_VALUE_32: return {true, 4, wait.address, wait.value, wait.flags};
    case CU_STREAM_MEM_OP_WAIT_VALUE_64: return {true, 8, wait.address, wait.value64, wait.flags};
    case CU_STREAM_MEM_OP_WRITE_VALUE_32: return {false, 4, write.address, write.value, write.flags};
    case CU_STREAM_MEM_OP_WRITE_VALUE_64: return {false, 8, write.address, write.value64, write.flags};
    case CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES: throw Failure{CUDA_ERROR_NOT_SUPPORTED};
    default: throw Failure{CUDA_ERROR_INVALID_VALUE};
  }
}

// A batch is one operation of its stream, and runs in order.
void enqueue_batch(CUstream stream, const std::vector<WordOperation>& batch) {
  for (const WordOperation& each : batch) each.check();
  const auto start = [batch] {
    return [batch, done = std::size_t{0}]() mutable {
      while (done < batch.size() && batch[done].run()) ++done;
      return done == batch.size();
    };
  };
  enqueue(resolve(stream), {start});
}

}  // namespace

FERRY_SIM_EXPORT CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                                              unsigned flags) {
  return entry(__func__, [&] { enqueue_batch(stream, {{true, sizeof value, address, value, flags}}); });
}

FERRY_SIM_EXPORT CUresult cuStreamWaitValue64(CUstream stream, CUdeviceptr address, cuuint64_t value,
                                              unsigned flags) {
  return entry(__func__, [&] { enqueue_batch(stream, {{true, sizeof value, address, value, flags}}); });
}

FERRY_SIM_EXPORT CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                                               unsigned flags) {
  return entry(__func__, [&] { enqueue_batch(stream, {{false, sizeof value, address, value, flags}}); });
}

FERRY_SIM_EXPORT CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr address, cuuint64_t value,
                                               unsigned flags) {
  return entry(__func__, [&] { enqueue_batch(stream, {{false, sizeof value, address, value, flags}}); });
}

FERRY_SIM_EXPORT CUresult cuStreamBatchMemOp(CUstream stream, unsigned count,
                                             CUstreamBatchMemOpParams* operations, unsigned flags) {
  return entry(__func__, [&] {
    require(count > 0 && count < 256 && operations != nullptr && flags == 0);
    std::vector<WordOperation> batch;
    for (const CUstreamBatchMemOpParams& each : std::span(operations, count)) {
      if (each.operation != CU_STREAM_MEM_OP_BARRIER) batch.push_back(word_operation(each));
    }
    enqueue_batch(stream, batch);
  });
}

}  // namespace ferry::sim
