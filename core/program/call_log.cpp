#include "core/program/call_log.hpp"

#include <algorithm>

namespace shardcheck {
namespace {

const TensorType& operand_type(const Program& program, const Instruction& instruction) {
  const int operand = instruction.operands.empty() ? instruction.result : instruction.operands[0];
  return program.registers[operand].type;
}

// A record gives unequal parts even where the call was inserted, and its root as a global rank.
CallTerms recorded_terms(const Program& program, const Instruction& instruction, const Mesh& mesh,
                         const std::vector<int>& members) {
  const Call& call = *instruction.call();
  const KindInfo& info = kind_info(call.kind);
  const auto size = int(members.size());
  CallTerms terms = terms_of(program, instruction, mesh).essentials();
  terms.root.reset();
  if (call.planned_rows) {
    terms.counts_may_differ = terms.has_sizes_from_data = true;
    return terms;
  }
  if (info.root == RootMeaning::member) terms.root = members[size == 1 ? 0 : call.peer];
  if (info.splits_operand) {
    terms.sent = unequal_parts(operand_type(program, instruction).shape, call.split_dim,
                               call.split_sizes, size);
  }
  if (info.joins_result) {
    const TensorType& result = program.registers[instruction.result].type;
    terms.received = unequal_parts(result.shape, call.concat_dim, call.concat_sizes, size);
    if (terms.received.empty() && result.count() != terms.count)
      terms.received.assign(size, result.count() / size);
  }
  terms.drop_equal_parts();
  return terms;
}

}  // namespace

CallTerms terms_of(const Program& program, const Instruction& instruction, const Mesh& mesh) {
  return terms_of(std::get<Call>(instruction.action), operand_type(program, instruction),
                  program.registers[instruction.result].type, mesh);
}

void CallLogger::add_origin(RecordedCall& call, int rank) {
  const Instruction& instruction = programs_.program(rank).instructions.at(call.instruction);
  const Origin& origin = programs_.origins[instruction.origin];
  const auto [source, is_new] = sources_.try_emplace(instruction.origin);
  if (is_new) source->second = source_of(origin.location);
  call.source = source->second;
  call.serves = origin.serves;
  call.phase = to_string(origin.phase);
  if (!call.is_transfer()) call.communicator = programs_.mesh.label(instruction.call()->axes);
}

const SharedRanks& CallLogger::members_of(const Call& call, int rank) {
  const Mesh& mesh = programs_.mesh;
  SharedRanks& group = groups_[{call.axes, call.among, mesh.member(rank, call.axes, 0)}];
  if (!group) group = std::make_shared<const std::vector<int>>(call.members(mesh, rank));
  return group;
}

std::vector<RecordedCall> CallLogger::calls_of(int instruction, int rank) {
  const Program& program = programs_.program(rank);
  const Call& call = *program.instructions[instruction].call();
  const SharedRanks& group = members_of(call, rank);
  std::vector<RecordedCall> calls{
      {.terms = recorded_terms(program, program.instructions[instruction], programs_.mesh, *group),
       .group = group,
       .peer = is_transfer(call.kind) ? programs_.mesh.member(rank, call.axes, call.peer) : -1,
       .batched_with_next = call.grouped_with_next,
       .blocking = call.stream == 0,
       .instruction = instruction}};
  if (call.kind == Collective::shift) {
    const auto index = int(std::ranges::find(*group, rank) - group->begin());
    const ShiftPeers peers = shift_peers(index, call.peer, int(group->size()));
    calls.push_back(calls[0]);
    calls[0].terms.kind = Collective::send;
    calls[0].peer = (*group)[peers.to];
    calls[0].batched_with_next = true;
    calls[1].terms.kind = Collective::recv;
    calls[1].peer = (*group)[peers.from];
  }
  for (RecordedCall& one : calls) add_origin(one, rank);
  return calls;
}

std::vector<RecordedCall> CallLogger::planned(int rank, int step) {
  const Program& program = programs_.program(rank);
  std::map<int, std::vector<RecordedCall>> of_instruction;  // Each microbatch issues it again.
  std::vector<RecordedCall> calls;
  for (size_t position = step == 0 ? 0 : program.setup_length; position < program.schedule.size();
       ++position) {
    if (!program.issued(position).call()) continue;
    const auto [own, is_new] = of_instruction.try_emplace(program.schedule[position].instruction);
    if (is_new) own->second = calls_of(own->first, rank);
    for (const RecordedCall& call : own->second) calls.emplace_back(call).step = step;
  }
  add_waits(calls);
  return calls;
}

void add_waits(std::vector<RecordedCall>& calls) {
  int later = 0;
  for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
    if (!call->blocking) call->calls_before_wait = later;
    later = call->blocking ? 0 : later + 1;
  }
}

}  // namespace shardcheck
