// Preloaded into the mpirun that starts our own ranks. Open MPI listens on every interface whatever
// it is told, and nothing beyond this machine has any business with those ranks.
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

extern "C" int bind(int socket, const sockaddr* address, socklen_t length) noexcept {
  sockaddr_in four{};
  sockaddr_in6 six{};
  const void* narrowed = address;
  if (address && address->sa_family == AF_INET && length >= sizeof four) {
    std::memcpy(&four, address, length = sizeof four);
    if (four.sin_addr.s_addr == htonl(INADDR_ANY)) four.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    narrowed = &four;
  } else if (address && address->sa_family == AF_INET6 && length >= sizeof six) {
    std::memcpy(&six, address, length = sizeof six);
    if (IN6_IS_ADDR_UNSPECIFIED(&six.sin6_addr)) six.sin6_addr = in6addr_loopback;
    narrowed = &six;
  }
  return int(syscall(SYS_bind, socket, narrowed, length));
}
