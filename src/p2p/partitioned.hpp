// Partitioned messages. The other end may be the host MPI's alone, so it carries them, from and to a
// packed host copy. Each partition is copied as it is marked ready, or as it is seen to have arrived.
#pragma once
#include <functional>

#include "datatype/data.hpp"
#include "p2p/pack.hpp"
#include "p2p/point_to_point.hpp"

namespace ferry::p2p {

// The host MPI's MPI_Psend_init or MPI_Precv_init, with this as one partition.
using PartitionedInit = std::function<int(const datatype::Data& partition, MPI_Request* request)>;

// A send packs, and a receive unpacks.
int partitioned_init(Direction direction, int partitions, const datatype::Data& partition,
                     const Envelope& peer, MPI_Request* request, const PartitionedInit& native);

// `native` is the host MPI's own call, for a request that is its own.
int mark_ready(MPI_Request request, int first, int last, const std::function<int()>& native);
int mark_listed_ready(MPI_Request request, int length, const int* list, const std::function<int()>& native);
int has_arrived(MPI_Request request, int partition, int* flag, const std::function<int()>& native);

}  // namespace ferry::p2p
