# Compiles the files that match some patterns into a target, as `embedded_FUNCTION()`, which gives
# their bytes by their paths from `folder`.
function(shardcheck_embed target function folder)
  list(TRANSFORM ARGN PREPEND ${folder}/)
  file(GLOB_RECURSE names CONFIGURE_DEPENDS RELATIVE ${folder} ${ARGN})
  set(entries "")
  foreach(name ${names})
    file(READ ${folder}/${name} bytes)
    string(APPEND entries "{\"${name}\", R\"embedded(${bytes})embedded\"},\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/${name})
  endforeach()
  set(source ${CMAKE_CURRENT_BINARY_DIR}/embedded_${function}.cpp)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
#include <map>
#include <string_view>

namespace shardcheck {
std::map<std::string_view, std::string_view> embedded_@function@() { return {@entries@}; }
}
]])
  target_sources(${target} PRIVATE ${source})
  set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()
