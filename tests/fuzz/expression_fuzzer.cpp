#include "compiler/compile.hpp"
#include "compiler/read/read_spec.hpp"
#include "compiler/syntax/document.hpp"
#include "core/base/error.hpp"

// The bytes are an expression, which is parsed, evaluated, differentiated and placed.
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  using namespace shardcheck;
  static const Yaml document = document_from_text("spec.yaml", R"yaml(
    mesh: [dp: 2, tp: 3]
    inputs:
      x: normal([4, 6])
      ids: randint([4], 0, 6)
    params:
      w: normal([6, 6])
      b: normal([6])
      q: normal([2, 3, 4, 6])
    model:
      - y: x
      - loss: sum(y) + sum(b)
    place: {x: [dp, tp], w: [null, tp], q: [dp, tp, null, null]}
    train: {}
  )yaml");
  try {
    Yaml changed = document;
    Yaml& step = *changed.find("model")->items[0].find("y");
    const auto source = decode_source("expression", {bytes, size});
    step.text = source->text;
    step.location = {source, 0, source->text.size()};
    compile(read_spec(changed));
  } catch (const InputError& error) {
    error.report();
  } catch (const Unavailable&) {
    return 0;
  }
  return 0;
}
