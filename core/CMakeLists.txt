shardcheck_folders(core FOLDERS base tensor mesh ops comm program)
set_source_files_properties(tensor/elements.cpp PROPERTIES COMPILE_OPTIONS -O3)
set_source_files_properties(base/text.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # It holds fmt.
