#include "mpi/argument_faults.hpp"

namespace test {
namespace {

using Faults = std::vector<ArgumentFault>;

// A parameter's first letter gives its side. Without one it belongs to all.
ArgumentFault on_side(const std::string& parameter, const std::string& what,
                      std::function<void(CallSide&)> change) {
  const char side = parameter == "type" || parameter == "count" || parameter == "buf" ? '\0' : parameter[0];
  return {parameter + " " + what, [side, change = std::move(change)](CallArguments& a) {
            if (side == '\0' || side == 's' || side == 'o') change(a.out);
            if (side == '\0' || side == 'r') change(a.in);
            if (side == '\0' || side == 't') change(a.target);
          }};
}

void add_buffer_faults(const TableCall& call, const std::string& parameter, MPI_Datatype uncommitted,
                       Faults& faults) {
  const bool is_collective = call.family == CallFamily::collective;
  if (parameter.ends_with("count"))
    faults.push_back(on_side(parameter, "negative", [](CallSide& side) { side.count = -1; }));
  if (parameter.ends_with("type") || parameter.ends_with("types")) {
    faults.push_back(on_side(parameter, "null", [](CallSide& side) { side.type = MPI_DATATYPE_NULL; }));
    faults.push_back(on_side(parameter, "uncommitted", [=](CallSide& side) { side.type = uncommitted; }));
  }
  const bool checks_null =
      call.family <= CallFamily::exchange || (!is_open_mpi && is_collective && call.has("comm"));
  if (parameter.ends_with("buf") && checks_null)
    faults.push_back(on_side(parameter, "null", [](CallSide& side) { side.buffer = nullptr; }));
  if (parameter == "sbuf" && is_collective)
    faults.push_back({"aliased", [](CallArguments& a) { a.out.buffer = a.in.buffer; }, true});
}

void add_other_faults(const TableCall& call, const std::string& parameter, Faults& faults) {
  const auto add = [&](const std::string& what, void (*change)(CallArguments&)) {
    faults.push_back({parameter + " " + what, change});
  };
  if (parameter == "to" || parameter == "rank") add("too high", [](CallArguments& a) { a.to = ranks; });
  if (parameter == "from") add("too high", [](CallArguments& a) { a.from = ranks; });
  if (parameter == "root") add("too high", [](CallArguments& a) { a.root = ranks; });
  if (parameter.ends_with("tag")) add("negative", [](CallArguments& a) { a.tag = -5; });
  if (parameter == "comm") add("null", [](CallArguments& a) { a.comm = MPI_COMM_NULL; });
  if (parameter == "displacement") add("negative", [](CallArguments& a) { a.displacement = -1; });
  if (parameter == "size")
    add("too small", [](CallArguments& a) { a.packed_size -= a.packed_size / std::max(a.in.count, 1); });
  if (parameter == "window") faults.push_back({outside_epoch, [](CallArguments&) {}, true});
  if (parameter == "out" && !is_open_mpi)
    add("null", [](CallArguments& a) { a.status = nullptr, a.request = nullptr; });
  if (parameter != "op") return;
  add("null", [](CallArguments& a) { a.op = MPI_OP_NULL; });
  if (call.family != CallFamily::collective) return;
  add("for other types", [](CallArguments& a) { a.op = a.op == MPI_MAXLOC ? MPI_BXOR : MPI_MAXLOC; });
  add("for windows", [](CallArguments& a) { a.op = MPI_REPLACE; });
}

// Open MPI 4.1 checks none of these, and then crashes or hangs.
bool breaks_open_mpi(const TableCall& call, const std::string& fault) {
  const bool is_collective = call.family == CallFamily::collective;
  if (fault == "scount negative" || fault == "rcount negative")
    return is_collective || call.name == "Get_accumulate";
  if (call.name == "Scatter" && fault.starts_with("stype")) return true;
  if (call.name == "Get_accumulate" && fault.starts_with("rtype")) return true;
  if (fault == "aliased") return call.name.starts_with("Alltoall");
  if (fault == "comm null") return call.name.starts_with("Allgather") || call.name.starts_with("Neighbor");
  if (fault.ends_with("buf null")) return call.name.ends_with("_init") || call.name == "Sendrecv_replace";
  if (fault == "type uncommitted") return call.name.ends_with("_init") || call.name == "Sendrecv_replace";
  if (fault.ends_with("uncommitted")) return is_collective && fault[0] == 'r';
  return fault == "op null" && call.name == "Fetch_and_op";
}

// The same for MPICH 4.0, at least where only some ranks have the fault.
bool breaks_mpich(const TableCall& call, const std::string& fault) {
  if (fault.ends_with("type null"))
    return call.name == "Bcast" || (call.name == "Scatter" && fault[0] == 's');
  return fault == "count negative" && call.family == CallFamily::collective && call.has("op");
}

}  // namespace

std::vector<ArgumentFault> faults_of(const TableCall& call, MPI_Datatype uncommitted) {
  Faults faults;
  for (const std::string& parameter : call.parameters) {
    add_buffer_faults(call, parameter, uncommitted, faults);
    add_other_faults(call, parameter, faults);
  }
  std::erase_if(faults, [&](const ArgumentFault& fault) {
    return (is_open_mpi ? breaks_open_mpi : breaks_mpich)(call, fault.name);
  });
  return faults;
}

}  // namespace test
