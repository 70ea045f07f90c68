#include <boost/test/unit_test.hpp>
#include <filesystem>

#include "core/base/error.hpp"
#include "core/base/files.hpp"
#include "core/tensor/elements.hpp"
#include "core/tensor/tensor_file.hpp"
#include "tests/support/program.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_SUITE(tensor_file_tests)

namespace {

std::string safetensors(const std::string& header, const std::string& data) {
  std::string length(8, '\0');
  length[0] = char(header.size());
  return length + header + data;
}

std::string npy(const std::string& header, const std::string& data) {
  return std::string("\x93NUMPY\x01\0", 8) + char(header.size()) + '\0' + header + data;
}

}  // namespace

BOOST_AUTO_TEST_CASE(every_type_is_written_and_read_back) {
  const ScratchFolder folder;
  TensorFile file{{}, {{"version", "1"}}};
  for (const char* name : {"float64", "float32", "bfloat16", "float16", "int64", "bool"}) {
    file.tensors[name] = tensor_of<double>({parse_dtype(name).value(), {3, 1}}, {1, 0, 1});
  }
  file.tensors["empty"] = Tensor::allocate({DType::float32, {0, 2}});
  write_safetensors(folder.path("all"), file);
  const TensorFile read = read_tensor_file(folder.path("all"));
  BOOST_TEST((read.metadata == file.metadata));
  for (const auto& [name, tensor] : file.tensors) {
    BOOST_TEST((read.tensors.at(name).type() == tensor.type()));
    BOOST_TEST(values_of<double>(read.tensors.at(name)) == values_of<double>(tensor));
  }
}

BOOST_AUTO_TEST_CASE(narrow_integers_keep_their_sign) {
  const auto read = [](const char* type) {
    const std::string header =
        text(R"({{"x": {{"dtype": "{}", "shape": [2], "data_offsets": [0, 2]}}}})", type);
    return values_of<int64_t>(parse_safetensors(safetensors(header, "\xFF\x02")).tensors.at("x"));
  };
  BOOST_TEST(read("I8") == std::vector<int64_t>({-1, 2}));
  BOOST_TEST(read("U8") == std::vector<int64_t>({255, 2}));
}

BOOST_AUTO_TEST_CASE(npy_may_be_big_endian_and_in_fortran_order) {
  const Tensor read = parse_npy(npy("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }",
                                    std::string("\0\1\0\2\0\3\0\4\0\5\1\0", 12)));
  BOOST_TEST(values_of<int64_t>(read) == std::vector<int64_t>({1, 3, 5, 2, 4, 256}));
}

BOOST_AUTO_TEST_CASE(a_damaged_file_is_bad_input) {
  for (const char* header :
       {"[]", "{", R"({"x": 1})",
        R"({"x": {"dtype": "F32", "shape": [2], "data_offsets": [0, 99]}})",
        R"({"x": {"dtype": "F32", "shape": [3], "data_offsets": [0, 8]}})",
        R"({"x": {"dtype": "F32", "shape": [-2, -1], "data_offsets": [0, 8]}})",
        R"({"x": {"dtype": "F32", "shape": [4294967296, 4294967296], "data_offsets": [0, 0]}})",
        R"({"x": {"dtype": "F8_E4M3", "shape": [9], "data_offsets": [0, 9]}})"}) {
    BOOST_CHECK_THROW(parse_safetensors(safetensors(header, "12345678")), InputError);
  }
  BOOST_CHECK_THROW(parse_safetensors(std::string(9, '\xFF')), InputError);
  for (const char* header :
       {"", "{'descr': '<f4'}", "{'descr': '|O', 'fortran_order': False, 'shape': (1,), }",
        "{'descr': '<f4', 'fortran_order': False, 'shape': (3,), }",
        "{'descr': '<f4', 'fortran_order': False, 'shape': (x,), }"}) {
    BOOST_CHECK_THROW(parse_npy(npy(header, "12345678")), InputError);
  }
}

BOOST_AUTO_TEST_CASE(a_write_that_is_not_committed_leaves_the_old_file) {
  const ScratchFolder folder;
  const std::string path = folder.write("report", "old");
  AtomicFile(path).write("half of the new");
  BOOST_TEST(read_file(path, 100) == "old");
  BOOST_TEST(std::distance(std::filesystem::directory_iterator(folder.path("")), {}) == 1);
  BOOST_CHECK_THROW(write_file(folder.path("no/such/folder"), "new"), InputError);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
