# Compiles files into a target as `embedded_FUNCTION()`, which gives their bytes by file name.
function(shardcheck_embed target function)
  set(entries "")
  foreach(path ${ARGN})
    get_filename_component(name ${path} NAME)
    file(READ ${path} bytes)
    string(APPEND entries "{\"${name}\", R\"embedded(${bytes})embedded\"},\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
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
endfunction()
