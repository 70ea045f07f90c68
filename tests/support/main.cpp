#define BOOST_TEST_MODULE shardcheck
#include <boost/test/unit_test.hpp>
