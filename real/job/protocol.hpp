#pragma once

#include <variant>

#include "real/job/parcel.hpp"
#include "real/transport/transport.hpp"

// What the checker and the ranks say to each other. A rank needs no spec: it is sent its program
// and its pieces of the data, and sends back what it is to be judged by.
namespace shardcheck::real {

namespace command {

/// The answer to Hello, once all ranks have joined.
struct Welcome {
  double timeout = 0;
};

struct Open {
  std::string backend;
  bool on_one_machine = true;
  int neighbours = 1;  ///< The ranks on this one's machine, with itself.
  int threads = 0;
};

/// Leaves `old_groups`, and makes a ticket for each of `new_groups` that this rank leads.
struct Prepare {
  std::vector<GroupRanks> old_groups = {};
  std::vector<GroupRanks> new_groups = {};
  bool shares_gpus = false;  ///< It is known only once every rank has said which GPU it has.
};

struct Load {
  std::vector<GroupRanks> new_groups = {};
  std::vector<std::string> tickets = {};
  std::vector<GroupRanks> transfers = {};  ///< Each sender and receiver, in one order for all.
  Mesh mesh;
  Program program;
  CallManner manner = {};
};

struct FedPiece {
  int source = 0;
  Region region;
  Tensor values;
};

struct Step {
  std::vector<FedPiece> pieces;
};

struct End {
  int status = 0;
  bool is_clean = true;  ///< Every rank is idle, so the groups can be left in order.
};

}  // namespace command

using Command = std::variant<command::Welcome, command::Open, command::Prepare, command::Load,
                             command::Step, command::End>;

namespace report {

struct Hello {
  std::string key;  ///< Names the job and the program's version.
  int rank = 0;
  int size = 0;
  std::string host;
};

struct Entered {
  std::vector<RecordedCall> batch;
};

struct Left {
  double seconds = 0;
};

struct Piece {
  int probe = 0;
  int microbatch = 0;
  Tensor values;
};

/// The end of any command.
struct Done {
  Hardware hardware = {};
  std::vector<std::string> tickets = {};
};

struct Failed {
  enum class Kind : uint8_t { error, bad_input, unavailable, signalled };

  Kind kind = Kind::error;
  std::string message;
};

}  // namespace report

using Report = std::variant<report::Hello, report::Entered, report::Left, report::Piece,
                            report::Done, report::Failed>;

Parcel encode(const Command& command);
Parcel encode(const Report& report);

// A parcel that is no such message throws std::runtime_error.
Command decode_command(const Parcel& parcel);
Report decode_report(const Parcel& parcel);

}  // namespace shardcheck::real
