#include "datatype/arithmetic.hpp"

#include "datatype/contents.hpp"
#include "datatype/data.hpp"
#include "support/text.hpp"

namespace ferry::datatype {
namespace {

using gpu::Number;
using gpu::Operator;

// Which types exist depends on the MPI and its Fortran compiler, so they go by name.
Family family_named(const std::string& name) {
  static const auto* const families = [] {
    auto* const table = new std::map<std::string, Family>;
    const auto add = [&](Family family, std::string_view names) {
      for (const std::string& each : words_of(names)) table->emplace("mpi_" + each, family);
    };
    add(Family::c_signed,
        "signed_char short int long long_long long_long_int int8_t int16_t int32_t int64_t");
    add(Family::c_unsigned,
        "unsigned_char unsigned_short unsigned unsigned_long unsigned_long_long uint8_t uint16_t uint32_t "
        "uint64_t");
    add(Family::fortran_integer, "integer integer1 integer2 integer4 integer8 aint offset count");
    add(Family::logical, "c_bool cxx_bool logical logical1 logical2 logical4 logical8");
    add(Family::byte, "byte");
    add(Family::real, "float double real double_precision real4 real8");
    add(Family::complex,
        "c_complex c_float_complex c_double_complex cxx_complex cxx_float_complex cxx_double_complex complex "
        "double_complex complex8 complex16");
    add(Family::real_pair, "2real 2double_precision");
    add(Family::integer_pair, "2int 2integer");
    return table;
  }();
  const auto found = families->find(normalized(name));
  return found == families->end() ? Family::none : found->second;
}

Family family_of(MPI_Datatype type) {
  if (type == MPI_FLOAT || type == MPI_DOUBLE) return Family::real;  // even if the user has renamed them
  const int combiner = combiner_of(type);
  if (combiner == MPI_COMBINER_F90_INTEGER) return Family::fortran_integer;
  if (combiner == MPI_COMBINER_F90_REAL) return Family::real;
  if (combiner == MPI_COMBINER_F90_COMPLEX) return Family::complex;
  if (combiner != MPI_COMBINER_NAMED) return Family::none;
  std::array<char, MPI_MAX_OBJECT_NAME> name{};
  int length = 0;
  pass_on(PMPI_Type_get_name(type, name.data(), &length));
  return family_named(name.data());
}

std::optional<Number> number_of(Family family, int bytes) {
  const auto by_width = [&](int narrow_bytes, Number narrow, Number wide) -> std::optional<Number> {
    if (bytes == narrow_bytes) return narrow;
    return bytes == 2 * narrow_bytes ? std::optional(wide) : std::nullopt;
  };
  switch (family) {
    case Family::none: return std::nullopt;
    case Family::real: return by_width(4, Number::float32, Number::float64);
    case Family::complex: return by_width(8, Number::complex64, Number::complex128);
    case Family::real_pair: return by_width(8, Number::float_float, Number::double_double);
    case Family::integer_pair: return bytes == 8 ? std::optional(Number::int_int) : std::nullopt;
    default:
      return bytes < 4 ? by_width(1, Number::int8, Number::int16) : by_width(4, Number::int32, Number::int64);
  }
}

std::optional<Operator> operator_of(MPI_Op op, Family family) {
  const bool c_integer = family == Family::c_signed || family == Family::c_unsigned;
  const bool integer = c_integer || family == Family::fortran_integer;
  const bool ordered = integer || family == Family::real;
  const bool adds = ordered || family == Family::complex;
  const bool logical = c_integer || family == Family::logical;
  const bool bitwise = integer || family == Family::byte;
  const bool located = family == Family::real_pair || family == Family::integer_pair;
  if (op == MPI_SUM && adds) return Operator::sum;
  if (op == MPI_PROD && adds) return Operator::product;
  if ((op == MPI_MIN && ordered) || (op == MPI_MINLOC && located)) return Operator::min;
  if ((op == MPI_MAX && ordered) || (op == MPI_MAXLOC && located)) return Operator::max;
  if (op == MPI_LAND && logical) return Operator::logical_and;
  if (op == MPI_LOR && logical) return Operator::logical_or;
  if (op == MPI_LXOR && logical) return Operator::logical_xor;
  if (op == MPI_BAND && bitwise) return Operator::bit_and;
  if (op == MPI_BOR && bitwise) return Operator::bit_or;
  if (op == MPI_BXOR && bitwise) return Operator::bit_xor;
  return std::nullopt;
}

// Empty handles until they are made.
constinit std::atomic<MPI_Datatype> float16_type{}, bfloat16_type{};

}  // namespace

bool is_predefined_op(MPI_Op op) {
  return operator_of(op, Family::c_signed) || operator_of(op, Family::real_pair);
}

Numeric numeric_of(MPI_Datatype type) {
  if (const auto half = half_number(type)) return {Family::real, half};
  if (type == MPI_SHORT_INT) return {Family::integer_pair, Number::short_int};
  if (type == MPI_LONG_INT) return {Family::integer_pair, Number::long_int};
  if (type == MPI_FLOAT_INT) return {Family::real_pair, Number::float_int};
  if (type == MPI_DOUBLE_INT) return {Family::real_pair, Number::double_int};
  if (type == MPI_LONG_DOUBLE) return {Family::real, Number::long_double};
  if (type == MPI_LONG_DOUBLE_INT) return {Family::real_pair, Number::long_double_int};
  if (type == MPI_C_LONG_DOUBLE_COMPLEX || type == MPI_CXX_LONG_DOUBLE_COMPLEX)
    return {Family::complex, Number::long_complex};
  const Family family = family_of(type);
  int bytes = 0;
  pass_on(PMPI_Type_size(type, &bytes));
  return {family, number_of(family, bytes)};
}

std::optional<gpu::Arithmetic> arithmetic_of(MPI_Datatype type, MPI_Op op) {
  const auto arithmetic = host_arithmetic_of(type, op);
  return arithmetic && arithmetic->number <= gpu::last_with_kernel ? arithmetic : std::nullopt;
}

std::optional<gpu::Arithmetic> host_arithmetic_of(MPI_Datatype type, MPI_Op op) {
  if (!is_predefined_op(op)) return std::nullopt;
  const auto [family, number] = analysis_of(type).numeric;
  const auto computed = operator_of(op, family);
  if (!number || !computed) return std::nullopt;
  return gpu::Arithmetic{*number, *computed, family == Family::c_signed || family == Family::fortran_integer};
}

int try_operation(MPI_Op op, MPI_Datatype type, MPI_Comm alone) {
  char unused = 0;
  return host_arithmetic_of(type, op) ? MPI_SUCCESS
                                      : PMPI_Allreduce(MPI_IN_PLACE, &unused, 0, type, op, alone);
}

void combine_on_gpu(gpu::Context& context, const gpu::Arithmetic& arithmetic, std::int64_t extent,
                    const Operands& operands, gpu::Completion& completion) {
  gpu::ReduceJob job{};
  job.end = operands.count;
  job.element_bytes = narrow<std::uint32_t>(extent);
  job.member_count = 2;
  job.arithmetic = arithmetic;
  job.members[0].input = operands.left;
  job.members[1] = {operands.right, operands.result, 0, operands.count};
  gpu::BatchedStream& stream = context.stream(gpu::Traffic::on_device);
  completion.add(stream, stream.add(job));
}

MPI_Datatype half_type(Number number) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  auto& type = number == Number::float16 ? float16_type : bfloat16_type;
  if (type.load() == MPI_Datatype{}) {
    MPI_Datatype made = MPI_DATATYPE_NULL;
    check_mpi(PMPI_Type_contiguous(2, MPI_BYTE, &made));
    check_mpi(PMPI_Type_commit(&made));
    PMPI_Type_set_name(made, number == Number::float16 ? "FERRY_FLOAT16" : "FERRY_BFLOAT16");
    type = made;
  }
  return type;
}

void free_half_types() {
  for (auto* type : {&float16_type, &bfloat16_type}) {
    if (MPI_Datatype made = type->exchange({}); made != MPI_Datatype{}) PMPI_Type_free(&made);
  }
}

std::optional<Number> half_number(MPI_Datatype type) {
  if (type == MPI_Datatype{}) return std::nullopt;
  if (type == float16_type.load(std::memory_order_relaxed)) return Number::float16;
  if (type == bfloat16_type.load(std::memory_order_relaxed)) return Number::bfloat16;
  return std::nullopt;
}

}  // namespace ferry::datatype
