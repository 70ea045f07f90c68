#include "compiler/read/read_spec.hpp"
#include "compiler/syntax/document.hpp"
#include "compiler/syntax/settings.hpp"
#include "core/base/error.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  using namespace shardcheck;
  const std::string_view file(bytes, size);
  if (file.find("include") != std::string_view::npos) return 0;  // It would open any path.
  try {
    const Yaml document = document_from_text("spec.yaml", file);
    for (const Settings& settings : sweep_cases(document, {}))
      read_spec(with_settings(document, settings));
  } catch (const InputError& error) {
    error.report();
  }
  return 0;
}
