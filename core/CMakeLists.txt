shardcheck_folders(core FOLDERS base tensor mesh ops comm program)
shardcheck_compile_with(-O3 tensor/elements.cpp)
shardcheck_compile_with(-DFMT_HEADER_ONLY base/text.cpp)
