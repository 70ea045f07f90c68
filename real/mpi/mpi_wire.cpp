// The `host` backend's module.
#include <mpi.h>

#include <array>
#include <climits>
#include <cstring>
#include <map>

#include "core/base/error.hpp"
#include "core/tensor/half.hpp"
#include "real/transport/wire.hpp"

namespace shardcheck::real {
namespace {

void check(int code, const char* what) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> words{};
  int length = 0;
  MPI_Error_string(code, words.data(), &length);
  throw std::runtime_error(text("{} returned {}", what, words.data()));
}

// MPI has no two-byte floats, and does not say what its maximum makes of a NaN.
template <class Stored, Reduction op>
// NOLINTNEXTLINE(readability-non-const-parameter): the signature is MPI's.
void merge_elements(void* from, void* into, int* count, MPI_Datatype* /*type*/) {
  using Wide = std::conditional_t<std::is_integral_v<Stored>, int64_t,
                                  std::conditional_t<is_narrow_float<Stored>, float, Stored>>;
  const auto* terms = static_cast<const Stored*>(from);
  auto* totals = static_cast<Stored*>(into);
  for (int i = 0; i < *count; ++i) {
    totals[i] = convert<Stored>(apply<Wide>(collective_function(op), convert<Wide>(terms[i]),
                                            convert<Wide>(totals[i]), Wide{0}));
  }
}

MPI_Datatype mpi_type(DType type) {
  switch (type) {
    case DType::float64: return MPI_DOUBLE;
    case DType::float32: return MPI_FLOAT;
    case DType::int64: return MPI_INT64_T;
    case DType::int32: return MPI_INT32_T;
    default: return size_of(type) == 1 ? MPI_UINT8_T : MPI_UINT16_T;
  }
}

std::string mpi_library() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> version{};
  int length = 0;
  MPI_Get_library_version(version.data(), &length);
  const std::string words = version.data();
  return words.substr(0, words.find_first_of(",\n"));
}

class MpiWire final : public Wire {
 public:
  explicit MpiWire(const WireOptions& options) : options_(options) {
    int threading = 0;
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &threading), "MPI_Init_thread");
    check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
    int rank = 0;
    int size = 0;
    check(MPI_Comm_rank(MPI_COMM_WORLD, &rank), "MPI_Comm_rank");
    check(MPI_Comm_size(MPI_COMM_WORLD, &size), "MPI_Comm_size");
    if (rank != options.rank || size != options.size) {
      throw Unavailable(
          text("MPI sees {}, and the launcher {}: use the launcher of {}, or srun --mpi=pmix",
               counted(size, "rank"), options.size, mpi_library()));
    }
  }

  Hardware hardware() const override { return {"CPUs, over " + mpi_library()}; }

  void connect(const GroupRanks& group, const std::string& /*ticket*/) override {
    MPI_Group everyone = MPI_GROUP_NULL;
    MPI_Group members = MPI_GROUP_NULL;
    check(MPI_Comm_group(MPI_COMM_WORLD, &everyone), "MPI_Comm_group");
    check(MPI_Group_incl(everyone, int(group.size()), group.data(), &members), "MPI_Group_incl");
    MPI_Comm& communicator = communicators_[group];
    check(MPI_Comm_create_group(MPI_COMM_WORLD, members, 0, &communicator),
          "MPI_Comm_create_group");
    check(MPI_Comm_set_errhandler(communicator, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
    MPI_Group_free(&members);
    MPI_Group_free(&everyone);
  }

  void disconnect(const GroupRanks& group) override {
    check(MPI_Comm_free(&communicators_.at(group)), "MPI_Comm_free");
    communicators_.erase(group);
  }

  void exchange(std::span<const WireCall> calls) override {
    std::vector<MPI_Request> requests(calls.size(), MPI_REQUEST_NULL);
    for (size_t i = 0; i < calls.size(); ++i)
      check(start(calls[i], &requests[i]), text("MPI's {}", calls[i].kind).c_str());
    options_.waiter.until([&] {
      int done = 0;
      // Each test moves only a few fragments of a large message.
      for (int tests = 0; tests < 4 && done == 0; ++tests) {
        check(MPI_Testall(int(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE),
              "MPI_Testall");
      }
      return done != 0;
    });
    for (const Move& move : std::exchange(moves_, {})) std::memmove(move.to, move.from, move.bytes);
  }

  void close() override { check(MPI_Finalize(), "MPI_Finalize"); }

 private:
  MPI_Op mpi_op(DType type, Reduction op) {
    if (op == Reduction::sum && !is_half(type)) return MPI_SUM;
    const auto [entry, is_new] = ops_.try_emplace({type, op});
    if (!is_new) return entry->second;
    MPI_User_function* merge = with_stored_type(type, [op](auto zero) -> MPI_User_function* {
      using Stored = decltype(zero);
      if (op == Reduction::sum) return merge_elements<Stored, Reduction::sum>;
      return op == Reduction::max ? merge_elements<Stored, Reduction::max>
                                  : merge_elements<Stored, Reduction::min>;
    });
    check(MPI_Op_create(merge, 1, &entry->second), "MPI_Op_create");
    return entry->second;
  }

  int start(const WireCall& call, MPI_Request* request) {
    using enum WireKind;
    const int64_t most =
        std::max(call.send ? call.send.count() : 0, call.receive ? call.receive.count() : 0);
    if (most > INT_MAX)
      throw Unavailable(text("a call has {} elements, and MPI takes at most {}", most, INT_MAX));
    MPI_Comm communicator = communicators_.at(*call.group);
    MPI_Datatype type = mpi_type(call.dtype());
    const auto count = int(call.count);
    std::byte* from = call.send ? call.send.data() : nullptr;
    std::byte* to = call.receive ? call.receive.data() : nullptr;
    const int64_t bytes = call.count * size_of(call.dtype());
    const int64_t own =
        (std::ranges::find(*call.group, options_.rank) - call.group->begin()) * bytes;
    switch (call.kind) {
      case all_reduce:
        return MPI_Iallreduce(from == to ? MPI_IN_PLACE : from, to, count, type,
                              mpi_op(call.dtype(), call.op), communicator, request);
      case reduce:
        return MPI_Ireduce(from == to ? MPI_IN_PLACE : from, to, count, type,
                           mpi_op(call.dtype(), call.op), call.peer, communicator, request);
      case all_gather:
        return MPI_Iallgather(from == to + own ? MPI_IN_PLACE : from, count, type, to, count, type,
                              communicator, request);
      case reduce_scatter:
        // In place, MPI leaves the result at the start of the buffer, and not in the rank's part.
        if (to == from + own) moves_.push_back({to, from, size_t(bytes)});
        return MPI_Ireduce_scatter_block(to == from + own ? MPI_IN_PLACE : from,
                                         to == from + own ? from : to, count, type,
                                         mpi_op(call.dtype(), call.op), communicator, request);
      case broadcast:
        if (from && from != to) std::memcpy(to, from, size_t(bytes));
        return MPI_Ibcast(to, count, type, call.peer, communicator, request);
      // Unbuffered, as on a GPU.
      case send: return MPI_Issend(from, count, type, call.peer, 0, communicator, request);
      case recv: return MPI_Irecv(to, count, type, call.peer, 0, communicator, request);
    }
    throw std::logic_error("the wire has no such call");
  }

  struct Move {
    std::byte* to;
    const std::byte* from;
    size_t bytes;
  };

  WireOptions options_;
  std::map<GroupRanks, MPI_Comm> communicators_;
  std::map<std::pair<DType, Reduction>, MPI_Op> ops_;
  std::vector<Move> moves_;  // To be made when the calls in flight have ended.
};

}  // namespace
}  // namespace shardcheck::real

shardcheck::real::Wire* shardcheck_new_wire(const shardcheck::real::WireOptions& options) {
  return new shardcheck::real::MpiWire(options);
}
