install(DIRECTORY specs schemas DESTINATION share/shardcheck)
install(DIRECTORY docs DESTINATION share/doc/shardcheck)
install(FILES README.md DESTINATION share/doc/shardcheck)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The shardcheck maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Finds wrong gradients and hangs in parallel training")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
# The backends are loaded on demand, so their libraries must not become dependencies.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6, libgcc-s1, libstdc++6")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS openmpi-bin)
include(CPack)
