#include "checker/importers/account/ras.hpp"

#include "checker/importers/account/account.hpp"

namespace shardcheck::traces {

void add_ras_report(Account& account, RasReport report) {
  for (auto& [hash, communicator] : report.communicators) {
    if (!communicator.is_world) continue;
    const auto introduce = [&](const RasRank& rank) {
      if (rank.pid == not_known || rank.index == not_known) return;
      account.introduce({.rank = rank.index, .pid = rank.pid, .host = rank.host});
    };
    // Up to NCCL 2.25, a report names the missing ranks and the missing processes apart.
    if (communicator.missing.size() == 1 && report.silent.size() == 1)
      introduce({communicator.missing[0].index, report.silent[0].process.host,
                 report.silent[0].process.pid});
    for (const RasRank& rank : communicator.missing) introduce(rank);
    for (const auto& [rank, is_cudas] : communicator.failed) introduce(rank);
    for (const auto& [kind, counts] : communicator.counts) {
      for (const auto& [count, members] : counts) {
        for (const RasRank& rank : members.listed) introduce(rank);
      }
    }
  }
  std::vector<RasReport>& reports = account.ras_reports;
  if (reports.size() == 2) reports.erase(reports.begin());
  reports.push_back(std::move(report));
}

void add_ras_incidents(Account& account) {
  if (account.ras_reports.empty()) return;
  const auto add = [&](Symptom symptom, const RasRank& rank, const Quote& quote) {
    account.add({symptom, {.pid = rank.pid, .host = rank.host, .file = quote.file}, quote});
  };
  for (const RasReport::Silent& silent : account.ras_reports.back().silent)
    add(silent.is_dead ? Symptom::dead : Symptom::unresponsive, silent.process, silent.quote);
  for (const auto& [hash, communicator] : account.ras_reports.back().communicators) {
    for (const auto& [rank, is_cudas] : communicator.failed)
      add(is_cudas ? Symptom::cuda_error : Symptom::lost_peer, rank, communicator.quote);
  }
}

}  // namespace shardcheck::traces
