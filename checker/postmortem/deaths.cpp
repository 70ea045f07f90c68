#include "checker/postmortem/deaths.hpp"

#include <algorithm>

#include "core/mesh/mesh.hpp"

namespace shardcheck::traces {
namespace {

using Incidents = std::vector<const Incident*>;

constexpr int killed = -9;
constexpr int aborted = -6;

// The least of a speaker that tells it from the others.
Speaker identity_of(const Speaker& who) {
  if (who.rank != not_known) return {.rank = who.rank};
  if (who.pid != not_known) return {.pid = who.pid, .host = who.host};
  if (who.local_rank != not_known)
    return {.local_rank = who.local_rank, .task = who.task, .file = who.file};
  return {.task = who.task, .host = who.host, .file = who.file};
}

bool is_one_process(const Speaker& who) {
  return who.rank != not_known || who.pid != not_known || who.local_rank != not_known;
}

bool may_be_same_process(const Speaker& a, const Speaker& b) {
  const auto agree = [&](int64_t Speaker::*field) {
    return a.*field == not_known || b.*field == not_known || a.*field == b.*field;
  };
  return agree(&Speaker::rank) && agree(&Speaker::local_rank) && agree(&Speaker::task) &&
         agree(&Speaker::pid) && may_be_same_host(a.host, b.host);
}

bool is_victims(Symptom symptom) {
  return is_wait(symptom) || is_networks(symptom) || symptom == Symptom::mismatch;
}

bool is_error(const Incident& one) {
  return is_own_failure(one.symptom) && one.symptom != Symptom::exit;
}

// Any uncaught error ends a process so, whoever has caused it.
bool is_plain_exit(const Incident& exit) { return exit.exit_code > 0 || exit.exit_code == aborted; }

// Ranks that fail alike differ in their numbers.
std::string manner_of(const Incident& cause) {
  if (cause.symptom == Symptom::exit) return std::to_string(cause.exit_code);
  if (cause.symptom != Symptom::exception) return {};
  std::string words = cause.quote.words;
  std::erase_if(words, [](char letter) { return has(decimal_digits, {&letter, 1}); });
  return words;
}

class DeathFinder {
 public:
  explicit DeathFinder(const Story& story)
      : first_wait_(story.first(is_wait)),
        first_victim_(story.first(is_victims)),
        first_order_(story.first(is_schedulers)),
        first_ending_(story.first([](Symptom symptom) { return symptom == Symptom::ended; })) {
    constexpr size_t most_unattributed = 64;
    std::map<Speaker, Incidents> by_process;
    for (const Incident& one : story.incidents) {
      by_process[identity_of(one.who)].push_back(&one);
      if (one.symptom == Symptom::exit && one.is_torchruns) ++torchruns_exits_;
      if (one.who.rank != not_known) continue;
      if (one.symptom == Symptom::exit && one.code)
        code_of_signal_.try_emplace(one.exit_code, one.code);
      if (is_error(one) && unattributed_.size() < most_unattributed) unattributed_.push_back(&one);
      has_unattributed_victim_ =
          has_unattributed_victim_ || (one.is_sure && is_victims(one.symptom));
    }
    for (const auto& [who, own] : by_process) {
      if (is_one_process(who)) {
        add_death_of(own);
        continue;
      }
      for (const Incident* one : own) add_death_of({one});
    }
  }

  std::vector<Death> deaths() && {
    std::erase_if(found_, [&](const Death& death) {
      return !death.exit && explaining_.contains(death.cause.quote.moment);
    });
    const auto standing = [](const Death& death) {
      return death.cause.who.rank != not_known ? 0 : death.cause.symptom != Symptom::exit ? 1 : 2;
    };
    std::ranges::stable_sort(found_, {}, [&](const Death& death) {
      return std::pair(standing(death), death.cause.quote.moment);
    });
    // Times order only some pairs, which is not enough for a sort.
    for (Death& death : found_) {
      if (standing(death) == standing(found_[0]) && precedes(timed(death), timed(found_[0])))
        std::swap(death, found_[0]);
    }
    std::vector<Death> merged;
    std::map<std::tuple<int, Symptom, std::string>, size_t> places;
    for (const Death& death : found_) {
      const Speaker& who = death.cause.who;
      const auto [place, is_new] = places.try_emplace(
          {standing(death), death.cause.symptom, manner_of(death.cause)}, merged.size());
      if (is_new) merged.push_back(death);
      Death& alike = merged[place->second];
      if (who.rank != not_known) insert_sorted(alike.ranks, int(who.rank));
      if (!who.host.empty() && std::ranges::find(alike.hosts, who.host) == alike.hosts.end())
        alike.hosts.push_back(who.host);
    }
    return merged;
  }

 private:
  // A traceback has no time, but the exit that follows it has.
  static Quote timed(const Death& death) {
    Quote quote = death.cause.quote;
    if (!quote.time && death.exit) quote.time = death.exit->time;
    return quote;
  }

  static bool is_after(const Incident* earlier, const Incident& one) {
    return earlier && precedes(earlier->quote, one.quote);
  }

  void add_death_of(const Incidents& own) {
    const auto first = [&](const auto& fits) {
      const auto found = std::ranges::find_if(own, [&](const Incident* one) { return fits(*one); });
      return found == own.end() ? nullptr : *found;
    };
    const Incident* victim =
        first([](auto& one) { return one.is_sure && is_victims(one.symptom); });
    const Incident* ended = first([](auto& one) { return one.symptom == Symptom::ended; });
    const Incident* exit =
        first([](auto& one) { return one.symptom == Symptom::exit && one.is_torchruns; });
    if (!exit && !ended) exit = first([](auto& one) { return one.symptom == Symptom::exit; });
    const Incident* error = first([&](const Incident& one) {
      if (!one.is_sure || !is_error(one) || is_after(victim, one)) return false;
      // The kernel's kills are reported last.
      return one.symptom == Symptom::host_memory ||
             (!is_after(first_order_, one) && !(ended && !exit && is_after(first_ending_, one)));
    });
    if (error) {
      const Incident* finer = first([&](const Incident& one) {
        return is_error(one) && one.symptom != Symptom::exception && !is_after(victim, one) &&
               (one.is_sure || one.quote.moment > error->quote.moment) &&
               (error->symptom == Symptom::exception || one.symptom == Symptom::gpu_fault ||
                one.symptom == Symptom::gpu_memory);
      });
      return add(finer ? *finer : *error, exit, own);
    }
    if (!exit || victim || is_after(first_order_, *exit)) return;
    // The watchdog aborts ranks that have not timed out themselves, and srun kills the rest.
    const bool may_follow = is_plain_exit(*exit) || !exit->is_torchruns;
    if (may_follow && first_wait_ && !precedes(exit->quote, first_wait_->quote)) return;
    const Incident* reason = reason_for(*exit, own);
    if (is_plain_exit(*exit)) {
      if (has_unattributed_victim_ && !(reason && torchruns_exits_ == 1)) return;
      if (first_victim_ && !is_one_process(exit->who)) return;
    }
    if (!reason) return add(*exit, nullptr, own);
    explaining_.insert(reason->quote.moment);
    Incident cause = *reason;
    cause.who = exit->who;
    add(cause, exit, own);
  }

  // The error that is nearest to an exit, of those that may be the same process's.
  const Incident* reason_for(const Incident& exit, Incidents candidates) const {
    if (!is_plain_exit(exit) && exit.exit_code != killed) return nullptr;
    candidates.insert(candidates.end(), unattributed_.begin(), unattributed_.end());
    std::erase_if(candidates, [&](const Incident* one) {
      const bool fits = exit.exit_code == killed ? one->symptom == Symptom::host_memory
                                                 : one->quote.file == exit.quote.file;
      return !is_error(*one) || !fits || !may_be_same_process(one->who, exit.who) ||
             (exit.exit_code == aborted && one->symptom == Symptom::exception && !one->is_sure);
    });
    if (candidates.empty()) return nullptr;
    return *std::ranges::min_element(candidates, {}, [&](const Incident* one) {
      return std::tuple(!one->is_sure, one->is_sure && one->symptom == Symptom::exception,
                        std::abs(one->quote.moment - exit.quote.moment));
    });
  }

  void add(Incident cause, const Incident* exit, const Incidents& own) {
    for (const Incident* one : own) {
      if (!cause.code && one->is_sure && is_own_failure(one->symptom)) cause.code = one->code;
    }
    const auto stack = code_of_signal_.find(cause.exit_code);
    if (!cause.code && stack != code_of_signal_.end()) cause.code = stack->second;
    found_.push_back({std::move(cause), exit ? std::optional(exit->quote) : std::nullopt});
  }

  const Incident* first_wait_;
  const Incident* first_victim_;
  const Incident* first_order_;  // The scheduler's, to end the job.
  const Incident* first_ending_;
  Incidents unattributed_;
  std::map<int, CodeLine> code_of_signal_;  // By Python's faulthandler, which names no rank.
  bool has_unattributed_victim_ = false;
  int torchruns_exits_ = 0;
  std::set<int64_t> explaining_;  // The moments of errors that have been given to an exit.
  std::vector<Death> found_;
};

}  // namespace

std::vector<Death> find_deaths(const Story& story) { return DeathFinder(story).deaths(); }

}  // namespace shardcheck::traces
