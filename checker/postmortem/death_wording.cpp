#include "checker/postmortem/death_wording.hpp"

#include <algorithm>

#include "checker/importers/account/messages.hpp"

namespace shardcheck::traces {
namespace {

// In `fix`, {0} is the hosts and {1} the line of code.
struct Telling {
  Symptom symptom;
  const char* cause;
  const char* headline;
  Remedy remedy;
  const char* fix;
};

constexpr Telling tellings[]{
    {Symptom::exception, "exception", "raised an exception", Remedy::change_code,
     "Change the code at {1}, or what it is given there."},
    {Symptom::gpu_memory, "out-of-memory", "ran out of GPU memory", Remedy::change_code,
     "Need less memory at {1}: use smaller microbatches, recompute activations, or shard more. If "
     "the job has run before, see whether another process holds that GPU's memory."},
    {Symptom::host_memory, "host-out-of-memory", "ran out of the host's memory", Remedy::resubmit,
     "Ask for more memory, or hold less: use fewer data loader workers, and load a checkpoint once "
     "on each host."},
    {Symptom::cuda_error, "cuda-error", "had an error on the GPU", Remedy::investigate,
     "The kernel at fault may be earlier than {1}: run again with CUDA_LAUNCH_BLOCKING=1 to find "
     "it. If only {0} ever fails, restart without it."},
    {Symptom::gpu_fault, "gpu-fault", "had a fault of the GPU", Remedy::exclude_hosts,
     "Restart without {0}, and have that GPU checked."},
    {Symptom::dead, "dead-process", "died, or can no longer be reached", Remedy::investigate,
     "Read that process's output, and the kernel log of {0}. If the host is down, restart without "
     "it."},
    {Symptom::unresponsive, "unresponsive-process", "stopped answering", Remedy::investigate,
     "Run `py-spy dump` on that process. If {0} itself does not answer, restart without it."},
    {Symptom::node_failure, "node-failure", "a host of the job has failed", Remedy::exclude_hosts,
     "Restart without {0}."},
    {Symptom::time_limit, "time-limit", "Slurm ended the job at its time limit", Remedy::resubmit,
     "Ask for more time, or resume from a checkpoint. If its output had stopped long before, it "
     "had hung: give init_process_group a timeout below the limit, so that the ranks say where."},
    {Symptom::preemption, "preempted", "Slurm ended the job to make room for another",
     Remedy::resubmit, "Resume from a checkpoint."},
    {Symptom::cancellation, "cancelled", "the job was ended from outside", Remedy::investigate,
     "See who ended it, as `sacct` shows. A scheduler also does so when a task on another host "
     "fails, so trace the output of every host."},
    {Symptom::ended, "cancelled", "the job was told to stop", Remedy::investigate,
     "The cause is not in these files. Trace the output of every host, and the scheduler's."},
    {Symptom::job_failed, "job-failed", "the job has failed, and the files do not show how",
     Remedy::investigate, "Trace the whole output of every host, with its standard error."}};

const char* fix_for_exit(int code) {
  switch (code) {
    case -9:
      return "SIGKILL most often comes from the kernel, when memory runs out: look for `Killed "
             "process` in the kernel log of {0}. If it is there, ask for more memory, or hold "
             "less.";
    case -6:
      return "Trace what it printed before. NCCL's watchdog aborts a rank that has timed out, and "
             "gloo "
             "one that is sent more than it expects. Otherwise, a core dump shows where.";
    case -7:
      return "SIGBUS most often means that /dev/shm is full on {0}: give the job more of it.";
    case -15: return "Something other than its launcher has ended it. Read the system log of {0}.";
    default: break;
  }
  return code > 0
             ? "The files show no error of its own. Trace its standard error too, or see where "
               "the code exits with that status."
             : "It has crashed in native code, at {1}. PYTHONFAULTHANDLER=1 and a core dump "
               "show where. If only {0} ever fails, restart without it.";
}

Finding told(const Story& story, const Incident& incident, std::vector<std::string> hosts) {
  const std::string exit = incident.exit_code > 0
                               ? text("exited with status {}", incident.exit_code)
                               : "died of " + signal_name(incident.exit_code);
  const auto* row = std::ranges::find(tellings, incident.symptom, &Telling::symptom);
  const Telling telling =
      row != std::end(tellings)
          ? *row
          : Telling{Symptom::exit, incident.exit_code > 0 ? "exit-status" : "signal", exit.c_str(),
                    Remedy::investigate, fix_for_exit(incident.exit_code)};
  // A script cannot exclude a host that has no name.
  const bool lacks_host = telling.remedy == Remedy::exclude_hosts && hosts.empty();
  return {.kind = FindingKind::crash,
          .headline = telling.headline,
          .details = {story.quoted(incident.quote)},
          .fix = text(telling.fix, hosts.empty() ? "the host that had it" : host_list(hosts),
                      incident.code ? cited(incident.code.place) : "the line where it stopped"),
          .cause = telling.cause,
          .hosts = std::move(hosts),
          .remedy = lacks_host ? Remedy::investigate : telling.remedy};
}

}  // namespace

Finding finding_of_death(const Story& story, const Death& death) {
  Finding finding = told(story, death.cause, death.hosts);
  Speaker who = death.cause.who;
  who.host.clear();
  finding.headline = text("{}{} {}", death.ranks.empty() ? name_of(who) : rank_ranges(death.ranks),
                          on_hosts(death.hosts), finding.headline);
  finding.location = location_of(death.cause.code);
  finding.ranks = death.ranks;
  if (death.exit) finding.details.push_back(story.quoted(*death.exit));
  if (death.ranks.empty() && death.cause.symptom != Symptom::host_memory)
    finding.details.emplace_back("The files do not show its global rank.");
  return finding;
}

Finding finding_of_ending(const Story& story, const Incident& ending) {
  // Only srun's line names the host that has failed.
  const auto named = std::ranges::find_if(story.incidents, [&](const Incident& one) {
    return one.symptom == Symptom::node_failure && !one.who.host.empty();
  });
  if (named == story.incidents.end()) return told(story, ending, {});
  return told(story, *named, {named->who.host});
}

}  // namespace shardcheck::traces
