#include <mpi.h>

#include <array>
#include <stdexcept>

#include "host.hpp"

namespace {

using ferry::doctor::Place;

void check(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  throw std::runtime_error(text.data());
}

class LinkedMpi final : public ferry::doctor::Mpi {
 public:
  std::string abi() const override { return FERRY_ABI; }

  std::string version() const override {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING + 1> text{};
    int length = 0;
    MPI_Get_library_version(text.data(), &length);
    return text.data();
  }

  Place start() override {
    check(MPI_Init(nullptr, nullptr));
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &place_.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &place_.size);
    MPI_Comm machine = MPI_COMM_NULL;
    check(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, place_.rank, MPI_INFO_NULL, &machine));
    MPI_Comm_rank(machine, &place_.local_rank);
    place_.machine = place_.rank;
    check(MPI_Bcast(&place_.machine, 1, MPI_INT, 0, machine));
    MPI_Comm_free(&machine);
    return place_;
  }

  void stop() override { MPI_Finalize(); }

  std::vector<std::string> gather(const std::string& text) override {
    const int length = static_cast<int>(text.size());
    std::vector<int> lengths(place_.rank == 0 ? static_cast<std::size_t>(place_.size) : 0);
    check(MPI_Gather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, 0, MPI_COMM_WORLD));
    std::vector<int> starts{0};
    for (const int each : lengths) starts.push_back(starts.back() + each);
    std::string all(static_cast<std::size_t>(starts.back()), '\0');
    check(MPI_Gatherv(text.data(), length, MPI_CHAR, all.data(), lengths.data(), starts.data(), MPI_CHAR, 0,
                      MPI_COMM_WORLD));
    std::vector<std::string> texts(lengths.size());
    for (std::size_t i = 0; i < texts.size(); ++i)
      texts[i].assign(all.begin() + starts[i], all.begin() + starts[i + 1]);
    return texts;
  }

  void broadcast(std::vector<int>& numbers) override {
    check(MPI_Bcast(numbers.data(), static_cast<int>(numbers.size()), MPI_INT, 0, MPI_COMM_WORLD));
  }

  void exchange(const void* out, int to, void* in, int from, int bytes) override {
    check(MPI_Sendrecv(out, to == nobody ? 0 : bytes, MPI_BYTE, to == nobody ? MPI_PROC_NULL : to, 0, in,
                       from == nobody ? 0 : bytes, MPI_BYTE, from == nobody ? MPI_PROC_NULL : from, 0,
                       MPI_COMM_WORLD, MPI_STATUS_IGNORE));
  }

  void shift(const void* out, int stride, void* in, int count) override {
    MPI_Datatype type = MPI_DATATYPE_NULL;
    check(MPI_Type_vector(count, 1, stride, MPI_INT, &type));
    check(MPI_Type_commit(&type));
    const int code =
        MPI_Sendrecv(out, 1, type, (place_.rank + 1) % place_.size, 1, in, count, MPI_INT,
                     (place_.rank + place_.size - 1) % place_.size, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Type_free(&type);
    check(code);
  }

  void sum(const void* out, void* in, int count) override {
    check(MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
  }

  void send_directly(const void* out, void* in, int bytes) override {
    MPI_Request receive = MPI_REQUEST_NULL;
    MPI_Request send = MPI_REQUEST_NULL;
    check(PMPI_Irecv(in, bytes, MPI_BYTE, place_.rank, 0, MPI_COMM_WORLD, &receive));
    check(PMPI_Isend(out, bytes, MPI_BYTE, place_.rank, 0, MPI_COMM_WORLD, &send));
    check(PMPI_Wait(&receive, MPI_STATUS_IGNORE));
    check(PMPI_Wait(&send, MPI_STATUS_IGNORE));
  }

 private:
  Place place_;
};

}  // namespace

int main(int count, char** words) {
  LinkedMpi mpi;
  return ferry::doctor::start(mpi, {words + 1, words + count});
}
