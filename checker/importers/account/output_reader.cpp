#include "checker/importers/account/output_reader.hpp"

namespace shardcheck::traces {

OutputReader::OutputReader(Account& account, MarkFinder& marks) : account_(account) {
  for (const Format& format : formats) {
    readers_.push_back(format.reader(account));
    for (const std::string_view mark : readers_.back()->marks())
      marks.add(mark, readers_.size() - 1);
  }
}

void OutputReader::begin_file(std::string path) { account_.files.push_back({std::move(path)}); }

void OutputReader::read(const TextLine& line, int64_t moment, uint64_t owners) {
  hear(line.words);
  owners = (owners | within_blocks_) & ((uint64_t{1} << readers_.size()) - 1);
  if (owners == 0) return;
  const size_t incidents = account_.incidents().size();
  for (std::string_view rest = line.words; !rest.empty();) {
    const size_t end = end_of_first_speaker(rest);
    LogLine piece{prefixes_of(rest.substr(0, end)), line.number, moment};
    piece.speaker.file = int(account_.files.size() - 1);
    rest.remove_prefix(end);
    for (size_t i = 0; i < readers_.size(); ++i) {
      const uint64_t bit = uint64_t{1} << i;
      if ((owners & bit) == 0) continue;
      within_blocks_ = readers_[i]->read(piece) ? within_blocks_ | bit : within_blocks_ & ~bit;
    }
  }
  if (account_.incidents().size() > incidents && is_folded(line.words))
    account_.has_folded_failures = true;
}

// A rank's first line may also show its host, its task or its local rank.
void OutputReader::hear(std::string_view words) {
  const int64_t rank = last_rank_prefix(words);
  std::vector<bool>& heard = account_.ranks_heard;
  if (rank == not_known || (rank < std::ssize(heard) && heard[rank])) return;
  heard.resize(std::max(heard.size(), size_t(rank) + 1));
  heard[rank] = true;
  Speaker speaker = prefixes_of(words).speaker;
  speaker.file = int(account_.files.size() - 1);
  account_.introduce(speaker);
}

void OutputReader::end_file(int64_t moment) {
  for (const Reader& reader : readers_) reader->end_file();
  within_blocks_ = 0;
  account_.files.back().last_moment = moment;
}

}  // namespace shardcheck::traces
