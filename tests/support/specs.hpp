#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "checker/result/result.hpp"
#include "compiler/compile.hpp"
#include "compiler/syntax/document.hpp"
#include "compiler/syntax/settings.hpp"
#include "core/tensor/tensor_file.hpp"

// Running specs inside a test. `yaml` may be indented as a whole, and each of `sets` is KEY=VALUE.
namespace shardcheck::testing {

using Sets = std::vector<std::string>;

Spec spec_of(const std::string& yaml, const Sets& sets = {});
/// The last case of a spec file, given by its path from the project's root.
Spec spec_in(const std::string& path, const Sets& sets = {});

Result run_spec(const std::string& yaml, const Sets& sets = {});
Result plan_spec(const std::string& yaml, const Sets& sets = {});

/// Every case of a spec file, given by its path from the project's root.
std::vector<Result> run_file(const std::string& path, const Sets& sets = {});
std::vector<Result> plan_file(const std::string& path, const Sets& sets = {});

/// The spec files beneath a folder of the project, by their paths from its root.
std::vector<std::string> spec_files(const std::string& folder);

/// What `--save` writes.
TensorFile saved_tensors(const std::string& yaml, const Sets& sets = {}, bool from_mesh = false);

/// The saved values of `key`, such as "0/loss", row-major.
std::vector<double> values_in(const TensorFile& saved, const std::string& key);

/// A rank's ops, or only its calls, as in "gelu all_reduce(tp)".
std::string ops_of(const Result& result, int rank = 0);
std::string calls_of(const Result& result, int rank = 0);
const ProgramSummary& program_of(const Result& result, int rank);

/// As in "{dp: shard(0)}".
std::string placement_of(const Result& result, const std::string& tensor);

/// The report that a user would read.
std::string words_of(const Result& result);

/// A copy, for a macro whose argument may be part of a temporary.
template <class T>
T kept(const T& value) {
  return value;
}

}  // namespace shardcheck::testing

namespace shardcheck {

inline std::ostream& operator<<(std::ostream& out, Status status) {
  return out << to_string(status);
}
inline std::ostream& operator<<(std::ostream& out, const TensorId& id) {
  return out << with_variant(id);
}

inline std::ostream& operator<<(std::ostream& out, FindingKind kind) {
  return out << to_string(kind);
}

}  // namespace shardcheck

#define CHECK_PASSES(...)                                            \
  do {                                                               \
    const auto checked = ::shardcheck::testing::kept(__VA_ARGS__);   \
    BOOST_TEST(checked.verdict.status == ::shardcheck::Status::pass, \
               ::shardcheck::testing::words_of(checked));            \
  } while (false)

#define CHECK_CONTAINS(whole, part)                                        \
  do {                                                                     \
    const auto searched = ::shardcheck::testing::kept<std::string>(whole); \
    BOOST_TEST(searched.find(part) != std::string::npos,                   \
               "no `" << (part) << "` in: " << searched);                  \
  } while (false)
