#include "io/chunked_access.hpp"

#include <numeric>
#include <set>

#include "datatype/contents.hpp"
#include "datatype/elements.hpp"
#include "datatype/packed_type.hpp"
#include "staging/chunk_pipeline.hpp"
#include "support/settings.hpp"
#include "transport/agreement.hpp"

namespace ferry::io {
namespace {

using datatype::Data;

auto* const files_under_way = new std::multiset<MPI_File>;
struct UnderWay {
  std::multiset<MPI_File>::iterator file;
  ~UnderWay() { files_under_way->erase(file); }
};

// How a buffer is cut: at whole elementary types of the file's view, and, if the file has another
// representation, at whole elements that the host MPI can convert. In atomic mode it is one chunk,
// with the user's count, since that of its bytes may not fit the host MPI's.
struct Cut {
  explicit Cut(const Access& access) {
    MPI_Offset displacement = 0;
    std::array<MPI_Datatype, 2> view{};
    std::array<char, MPI_MAX_DATAREP_STRING + 1> representation{};
    pass_on(PMPI_File_get_view(access.file, &displacement, view.data(), &view[1], representation.data()));
    etype_bytes = std::max<std::size_t>(1, Data{nullptr, 1, view[0]}.bytes());
    for (MPI_Datatype& type : view) {
      if (!datatype::is_predefined(type)) PMPI_Type_free(&type);
    }
    pass_on(PMPI_File_get_atomicity(access.file, &atomic));
    if ((atomic != 0 || std::string_view(representation.data()) != "native") && access.data.bytes() > 0) {
      MPI_Datatype element = atomic != 0 ? MPI_DATATYPE_NULL : datatype::element_of(access.data.type);
      unit = element != MPI_DATATYPE_NULL ? element : access.data.type;
      if (element == MPI_DATATYPE_NULL || !datatype::analysis_of(unit).dense())
        unit = (packed = datatype::packed_type(unit)).get();
    }
    unit_bytes = Data{nullptr, 1, unit}.bytes();
    const std::size_t grain = std::lcm(etype_bytes, unit_bytes);
    const std::size_t most = atomic != 0 ? access.data.bytes() : staging::slab_bytes();
    chunk_bytes = std::max(grain, most / grain * grain);
  }

  MPI_Datatype unit = MPI_BYTE;
  OwnedType packed;
  std::size_t etype_bytes, unit_bytes, chunk_bytes;
  int atomic = 0;
};

#define FERRY_FILE_CALL(suffix, ...)                                                      \
  (access.direction == Direction::read ? FERRY_LARGE(PMPI_File_read##suffix)(__VA_ARGS__) \
                                       : FERRY_LARGE(PMPI_File_write##suffix)(__VA_ARGS__))

int blocking_call(const Access& access, MPI_Status* status) {
  void* const start = access.data.writable();
  const HostCount count = host_count(access.data.count);
  MPI_Datatype type = access.data.type;
  if (access.position == Position::offset) {
    return access.collective
               ? FERRY_FILE_CALL(_at_all, access.file, access.offset, start, count, type, status)
               : FERRY_FILE_CALL(_at, access.file, access.offset, start, count, type, status);
  }
  return access.collective ? FERRY_FILE_CALL(_all, access.file, start, count, type, status)
                           : FERRY_FILE_CALL(, access.file, start, count, type, status);
}

class ChunkedAccess final : public Operation {
 public:
  ChunkedAccess(const Access& whole, bool blocking)
      : access(whole),
        cut(whole),
        on_gpu_(whole.data.touches_gpu()),
        bytes_(whole.data.valid() ? whole.data.bytes() : 0) {
    if (!on_gpu_) return;
    begin_report(*this, bytes_);
    prepare([&] {
      buffer_ = whole.data.locate();
      follow(buffer_, blocking);
    });
  }

  MPI_Offset etypes() const { return narrow<MPI_Offset>(bytes_ / cut.etype_bytes); }

  Task<> in_rounds(std::size_t rounds, MPI_Request request = MPI_REQUEST_NULL) {
    const UnderWay under_way{files_under_way->insert(access.file)};
    if (on_gpu_ && rounds * cut.chunk_bytes < bytes_)
      fail(Fault::type, "the buffer is no whole number of the file's elementary types");
    co_await end_of(request);
    co_await streams();
    Task<> chunks = staging::pipeline({rounds, 1}, [this](staging::Chunk& chunk) { return round(chunk); });
    co_await chunks;
    set_received_bytes(status, accessed_);
  }

  Access access;
  const Cut cut;

 private:
  // A read's chunk starts out with the buffer's contents, for the same reason as a whole copy does.
  Task<> round(staging::Chunk& chunk) {
    const std::size_t position = std::min(bytes_, chunk.index * cut.chunk_bytes);
    const std::size_t bytes = on_gpu_ ? std::min(cut.chunk_bytes, bytes_ - position) : 0;
    staging::Block block = co_await chunk.take(*this, bytes, staging::gpu_context_of(buffer_));
    layout::Buffer staged;
    attempt([&] { staged = block.view(bytes); });
    const layout::Place user{buffer_, position};
    const layout::Place own{staged};
    co_await copy(user, own, bytes);
    co_await chunk.in_order();

    Access part = access;
    if (on_gpu_ || chunk.index > 0)
      part.data = {pointer_to(block.start()), failed() ? 0 : narrow<MPI_Count>(bytes / cut.unit_bytes),
                   cut.unit};
    part.offset += narrow<MPI_Offset>(position / cut.etype_bytes);
    submit_pending();
    catching([&] {
      MPI_Status done = empty_status();
      if (part.data.count != 0 || part.collective)
        pass_on(call_blocking([&] { return blocking_call(part, &done); }));
      if (part.data.count != 0) accessed_ += received_bytes(done);
    });
    if (access.direction == Direction::read) co_await copy(own, user, bytes);
  }

  bool on_gpu_;
  std::size_t bytes_, accessed_ = 0;
  layout::Buffer buffer_;
};

// Gives an access in rank order an offset, as each rank tells the next where its own part ends. Returns where
// the last one's does.
Task<std::uint64_t> place_in_rank_order(ChunkedAccess& op, const FileGroup& ranks) {
  Group& group = *ranks.group;
  OperationContext counting;
  MPI_Offset& offset = op.access.offset;
  if (group.me() == 0) {
    op.catching([&] {
      pass_on(call_blocking([&] { return PMPI_File_get_position_shared(op.access.file, &offset); }));
    });
    counting.fail(op.error());
  } else {
    transport::Inbox inbox(ranks.topic);
    const transport::ControlMessage message =
        co_await inbox.receive(counting, group.job_rank(group.me() - 1));
    offset = message.body().get<MPI_Offset>();
  }
  const MPI_Offset end = offset + op.etypes();
  const bool is_last = group.me() + 1 == group.size();
  if (!is_last) transport::send(&counting, group.job_rank(group.me() + 1), ranks.topic, bytes_of(end));
  const std::uint64_t last_end =
      co_await transport::agree(counting, group, ranks.topic, is_last ? narrow<std::uint64_t>(end) : 0);
  counting.throw_if_failed();
  co_return last_end;
}

}  // namespace

void begin_report(Operation& op, std::size_t bytes) {
  op.record.start();
  op.entry = {Route::staged, bytes, 0, "the host MPI reads and writes host memory"};
  if (settings().log_routes)
    say("file access of " + std::to_string(bytes) + " B: staged (" + op.entry.why + ")");
}

std::size_t chunks_needed(const Access& access, bool deferred) {
  const std::size_t bytes = access.data.bytes();
  if ((bytes <= staging::slab_bytes() && !deferred) || access.position == Position::shared ||
      access.offset < 0)
    return 0;
  int mode = 0;
  pass_on(PMPI_File_get_amode(access.file, &mode));
  if ((mode & MPI_MODE_SEQUENTIAL) != 0) return 0;
  const Cut cut(access);
  if (cut.atomic != 0 && !deferred) return 0;
  return bytes % cut.etype_bytes == 0 ? divide_up(bytes, cut.chunk_bytes) : 0;
}

int access_in_chunks(const Access& access, const FileGroup& ranks, std::size_t rounds, MPI_Status* status) {
  ChunkedAccess op(access, true);
  if (access.position == Position::ordered) {
    const auto end = narrow<MPI_Offset>(drive_task(place_in_rank_order(op, ranks)));
    op.access.position = Position::offset;
    op.catching([&] {
      pass_on(call_blocking([&] { return PMPI_File_seek_shared(access.file, end, MPI_SEEK_SET); }));
    });
  }
  op.run(op.in_rounds(rounds));
  return op.wait(status);
}

bool has_chunks_under_way(MPI_File file) { return files_under_way->contains(file); }

// The file pointer moves at once, as MPI says, and before the host MPI's call, which may note it.
std::unique_ptr<Operation> start_in_chunks(Access access, const HostCall& host_call) {
  const std::size_t rounds = chunks_needed(access, true);
  const bool collective = std::exchange(access.collective, false);
  auto op = std::make_unique<ChunkedAccess>(access, false);
  if (std::exchange(op->access.position, Position::offset) == Position::individual) {
    op->catching([&] {
      pass_on(PMPI_File_get_position(access.file, &op->access.offset));
      pass_on(PMPI_File_seek(access.file, op->etypes(), MPI_SEEK_CUR));
    });
  }
  MPI_Request request = MPI_REQUEST_NULL;
  if (collective) pass_on(unlocked([&] { return host_call({nullptr, 0, access.data.type}, &request); }));
  op->run(op->in_rounds(rounds, request));
  return op;
}

}  // namespace ferry::io
