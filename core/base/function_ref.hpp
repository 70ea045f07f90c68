#pragma once

namespace shardcheck {

template <class Signature>
class FunctionRef;

/// A parameter that refers to its caller's lambda. Unlike std::function, it never allocates.
template <class... Arguments>
class FunctionRef<void(Arguments...)> {
 public:
  template <class Callable>
  FunctionRef(const Callable& callable)
      : callable_(&callable), call_([](const void* erased, Arguments... arguments) {
          (*static_cast<const Callable*>(erased))(arguments...);
        }) {}

  void operator()(Arguments... arguments) const { call_(callable_, arguments...); }

 private:
  const void* callable_;
  void (*call_)(const void*, Arguments...);
};

}  // namespace shardcheck
