#include "core/program/call_log.hpp"

#include <algorithm>

namespace shardcheck {

void CallLogger::add_origin(RecordedCall& call, const Instruction& instruction) {
  const Origin& origin = programs_.origins[instruction.origin];
  const auto [source, is_new] = sources_.try_emplace(instruction.origin);
  if (is_new) source->second = source_of(origin.location);
  call.source = source->second;
  call.serves = origin.serves;
  call.phase = to_string(origin.phase);
  if (!call.is_transfer()) call.communicator = programs_.mesh.label(instruction.call()->axes);
}

RecordedCall CallLogger::describe(const Instruction& instruction, int rank) {
  using enum Collective;
  const Program& program = programs_.program(rank);
  const Call& call = *instruction.call();
  const Signature signature = signature_of(program, instruction, programs_.mesh);
  const std::vector<int> members = call.members(programs_.mesh, rank);
  const auto size = int(members.size());
  SharedRanks& group = groups_[members];
  if (!group) group = std::make_shared<const std::vector<int>>(members);

  RecordedCall described{std::string(to_string(call.kind)), group};
  if (call.kind != barrier) described.dtype = to_string(signature.dtype);
  described.count = signature.count;
  if (reduces(call.kind)) described.reduce = to_string(call.op);
  if (is_transfer(call.kind)) described.peer = programs_.mesh.member(rank, call.axes, call.peer);
  if (call.kind == broadcast || call.kind == reduce)
    described.peer = members[size == 1 ? 0 : call.peer];
  for (int member = 0; member < size; ++member) {
    if (call.kind == all_to_all || call.kind == reduce_scatter) {
      const Shape& shape = program.registers[instruction.operands[0]].type.shape;
      described.send_counts.push_back(element_count(
          with_dim(shape, call.split_dim, call.split_part(shape, size, member).length)));
    }
    if (call.kind == all_to_all || call.kind == all_gather) {
      const Shape& shape = program.registers[instruction.result].type.shape;
      described.recv_counts.push_back(element_count(
          with_dim(shape, call.concat_dim, call.concat_part(shape, size, member).length)));
    }
  }
  described.drop_equal_counts();
  described.batched_with_next = call.grouped_with_next;
  described.blocking = call.stream == 0;
  return described;
}

std::vector<RecordedCall> CallLogger::planned(int rank, int step) {
  const Program& program = programs_.program(rank);
  std::vector<RecordedCall> calls;
  for (size_t position = step == 0 ? 0 : program.setup_length; position < program.schedule.size();
       ++position) {
    const Instruction& instruction = program.issued(position);
    if (!instruction.call()) continue;
    RecordedCall call = describe(instruction, rank);
    call.step = step;
    if (instruction.call()->kind == Collective::shift) {
      const std::vector<int>& ring = *call.group;
      const auto size = int(ring.size());
      const auto own = int(std::find(ring.begin(), ring.end(), rank) - ring.begin());
      const int by = instruction.call()->peer % size;
      RecordedCall& send = calls.emplace_back(call);
      send.op = "send";
      send.peer = ring[(own + by) % size];
      send.batched_with_next = true;
      add_origin(send, instruction);
      call.op = "recv";
      call.peer = ring[(own + size - by) % size];
    }
    add_origin(call, instruction);
    calls.push_back(std::move(call));
  }
  add_waits(calls);
  return calls;
}

Signature signature_of(const Program& program, const Instruction& instruction, const Mesh& mesh) {
  const int operand = instruction.operands.empty() ? instruction.result : instruction.operands[0];
  return signature_of(std::get<Call>(instruction.action), program.registers[operand].type,
                      program.registers[instruction.result].type, mesh);
}

void add_waits(std::vector<RecordedCall>& calls) {
  int later = 0;
  for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
    if (!call->blocking) call->calls_before_wait = later;
    later = call->blocking ? 0 : later + 1;
  }
}

}  // namespace shardcheck
