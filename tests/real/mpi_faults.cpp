// Preloaded into a host run, it gives one rank an accident in its all_reduce, through MPI's
// profiling interface. SHARDCHECK_PLANT is FAULT@RANK.
#include <mpi.h>

#include <csignal>
#include <cstdlib>
#include <string>

namespace {

char* spoiled_byte = nullptr;

bool planted(const std::string& fault) {
  const char* plant = std::getenv("SHARDCHECK_PLANT");
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  return plant && rank && plant == fault + "@" + rank;
}

}  // namespace

int MPI_Iallreduce(const void* from, void* to, int count, MPI_Datatype type, MPI_Op op,
                   MPI_Comm communicator, MPI_Request* request) {
  if (planted("kill")) std::raise(SIGKILL);
  if (planted("stop")) std::raise(SIGSTOP);
  if (planted("error")) return MPI_ERR_OTHER;
  if (int size = 0; planted("corrupt_received") && PMPI_Type_size(type, &size) == MPI_SUCCESS)
    spoiled_byte = static_cast<char*>(to) + size - 1;
  return PMPI_Iallreduce(from, to, count, type, op, communicator, request);
}

int MPI_Testall(int count, MPI_Request* requests, int* done, MPI_Status* statuses) {
  const int result = PMPI_Testall(count, requests, done, statuses);
  if (*done != 0 && spoiled_byte) {
    *spoiled_byte ^= 1;
    spoiled_byte = nullptr;
  }
  return result;
}
