#include "real/job/channel.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <cstring>
#include <thread>
#include <utility>

#include "core/base/error.hpp"

namespace shardcheck::real {
namespace {

// A block is a mark, a length and that many bytes. A message is a block for each tensor, and then
// one of its fields.
constexpr char tensor_mark = 'T';
constexpr char fields_mark = 'F';
constexpr char life_mark = '.';
constexpr size_t header_size = 1 + sizeof(uint64_t);

struct Endpoint {
  sockaddr_storage storage{};
  socklen_t length = 0;

  const sockaddr* address() const { return reinterpret_cast<const sockaddr*>(&storage); }
};

Endpoint endpoint_of(const std::string& address) {
  Endpoint endpoint;
  if (address.starts_with('@')) {
    auto& local = reinterpret_cast<sockaddr_un&>(endpoint.storage);
    local.sun_family = AF_UNIX;
    const size_t copied = address.copy(local.sun_path + 1, sizeof local.sun_path - 1, 1);
    endpoint.length = socklen_t(offsetof(sockaddr_un, sun_path) + 1 + copied);
    return endpoint;
  }
  const size_t colon = address.rfind(':');
  std::string host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  wanted.ai_flags = AI_NUMERICSERV;
  const std::string port = address.substr(colon + 1);
  addrinfo* found = nullptr;
  int failure = 0;
  for (const int family : {AF_INET, AF_INET6}) {
    wanted.ai_family = family;
    failure = getaddrinfo(host.c_str(), port.c_str(), &wanted, &found);
    if (failure == 0) break;
  }
  if (failure != 0) throw Unavailable(text("cannot find {}: {}", address, gai_strerror(failure)));
  endpoint.length = found->ai_addrlen;
  std::memcpy(&endpoint.storage, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  return endpoint;
}

// -1 if it cannot be had, and `errno` says why.
int listening_socket(const Endpoint& endpoint) {
  const int socket =
      ::socket(endpoint.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (socket < 0) return -1;
  const int on = 1;
  const int off = 0;
  setsockopt(socket, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);  // Other families refuse it.
  if (setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
      bind(socket, endpoint.address(), endpoint.length) == 0 && listen(socket, SOMAXCONN) == 0)
    return socket;
  const int cause = errno;
  close(socket);
  errno = cause;
  return -1;
}

std::string header_of(char mark, uint64_t length) {
  std::string header(header_size, mark);
  std::memcpy(header.data() + 1, &length, sizeof length);
  return header;
}

bool send_all(int socket, std::string_view bytes, int flags) {
  while (!bytes.empty()) {
    const ssize_t sent = ::send(socket, bytes.data(), bytes.size(), flags | MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) bytes.remove_prefix(size_t(sent));
  }
  return true;
}

}  // namespace

Channel::Channel(int socket) : socket_(socket) {
  const int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);  // A local socket refuses it.
}

Channel::~Channel() { close(socket_); }

void Channel::send(const Parcel& message) {
  constexpr size_t most_copied = 1 << 14;
  const std::lock_guard lock(sending_);
  std::string unsent;
  for (const Tensor& tensor : message.tensors) {
    const std::string_view bytes(tensor.data_as<char>(), size_t(tensor.type().bytes()));
    unsent += header_of(tensor_mark, bytes.size());
    if (bytes.size() <= most_copied) {
      unsent += bytes;
    } else if (!send_all(socket_, std::exchange(unsent, {}), 0) || !send_all(socket_, bytes, 0)) {
      return;
    }
  }
  send_all(socket_, unsent + header_of(fields_mark, message.fields.size()) + message.fields, 0);
}

void Channel::send_sign_of_life() {
  if (const std::unique_lock lock(sending_, std::try_to_lock); lock)
    send_all(socket_, {&life_mark, 1}, MSG_DONTWAIT);
}

void Channel::send_last(const Parcel& message) {
  // GCC 12's ThreadSanitizer does not see a lock that is taken by the steady clock.
  const auto deadline = std::chrono::system_clock::now() + std::chrono::milliseconds(100);
  if (const std::unique_lock lock(sending_, deadline); lock)
    send_all(socket_, header_of(fields_mark, message.fields.size()) + message.fields, MSG_DONTWAIT);
}

bool Channel::unpack(std::vector<Parcel>& messages, uint64_t most_bytes) {
  std::string_view rest = arrived_;
  while (unfilled_ == 0) {
    rest.remove_prefix(std::min(rest.find_first_not_of(life_mark), rest.size()));
    if (rest.size() < header_size) break;
    uint64_t length = 0;
    std::memcpy(&length, rest.data() + 1, sizeof length);
    if ((rest[0] != tensor_mark && rest[0] != fields_mark) || length > most_bytes) return false;
    const std::string_view block = rest.substr(header_size, length);
    if (rest[0] == tensor_mark) {
      tensors_.push_back(Tensor::allocate({DType::boolean, {int64_t(length)}}));
      block.copy(tensors_.back().data_as<char>(), block.size());
      unfilled_ = length - block.size();
    } else if (block.size() == length) {
      messages.push_back({std::string(block), std::exchange(tensors_, {})});
    } else {
      break;
    }
    rest.remove_prefix(header_size + block.size());
  }
  arrived_.erase(0, arrived_.size() - rest.size());
  return true;
}

bool Channel::receive(std::vector<Parcel>& messages, uint64_t most_bytes) {
  constexpr int most_reads = 64;  // Then the other channels have their turn.
  std::array<char, 1 << 16> spare;
  for (int reads = 0; reads < most_reads; ++reads) {
    const bool fills = unfilled_ > 0;
    char* into = fills ? tensors_.back().data_as<char>() + tensors_.back().count() - unfilled_
                       : spare.data();
    const ssize_t count = recv(socket_, into, fills ? unfilled_ : spare.size(), MSG_DONTWAIT);
    if (count <= 0) return count < 0 && (errno == EAGAIN || errno == EINTR);
    last_heard_ = Stopwatch();
    if (fills) {
      unfilled_ -= size_t(count);
      continue;
    }
    arrived_.append(spare.data(), size_t(count));
    if (!unpack(messages, most_bytes)) return false;
  }
  return true;
}

bool Channel::discard() const {
  std::array<char, 1 << 16> spare;
  const ssize_t count = recv(socket_, spare.data(), spare.size(), MSG_DONTWAIT);
  return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

void Channel::shut_down() const { shutdown(socket_, SHUT_RDWR); }

pid_t Channel::local_peer() const { return process_behind(socket_); }

pid_t process_behind(int socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  const bool is_known = getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0;
  return is_known && peer.uid == geteuid() ? peer.pid : 0;
}

void await_input(const std::vector<int>& sockets, double seconds) {
  std::vector<pollfd> probed;
  probed.reserve(sockets.size());
  for (const int socket : sockets) probed.push_back({socket, POLLIN, 0});
  poll(probed.data(), probed.size(), int(std::ceil(seconds * 1000)));
}

Listener::Listener(const std::string& address, bool on_every_interface)
    : is_local_(address.starts_with('@')) {
  if (on_every_interface) {
    // Other machines may know this one by either kind of address, and IPv6's socket takes both.
    const std::string port = address.substr(address.rfind(':'));
    socket_ = listening_socket(endpoint_of("[::]" + port));
    if (socket_ < 0) socket_ = listening_socket(endpoint_of("0.0.0.0" + port));
  } else {
    socket_ = listening_socket(endpoint_of(address));
  }
  if (socket_ >= 0) return;
  throw Unavailable(text("cannot listen on {}: {}; choose another address with --rendezvous",
                         address, std::strerror(errno)));
}

Listener::~Listener() { close(socket_); }

std::unique_ptr<Channel> Listener::accept() const {
  const int socket = accept4(socket_, nullptr, nullptr, SOCK_CLOEXEC);
  if (socket < 0 && (errno == EMFILE || errno == ENFILE))
    throw Unavailable("there are more ranks than this process may open files: raise `ulimit -n`");
  if (socket < 0) return nullptr;
  auto channel = std::make_unique<Channel>(socket);
  return is_local_ && channel->local_peer() == 0 ? nullptr : std::move(channel);
}

std::unique_ptr<Channel> connect_to(const std::string& address, double seconds) {
  const Endpoint endpoint = endpoint_of(address);
  for (const Stopwatch start;;) {
    auto channel = std::make_unique<Channel>(
        socket(endpoint.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    // A firewall that drops packets would otherwise hold `connect` for minutes.
    timeval patience{5, 0};
    setsockopt(channel->socket(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (connect(channel->socket(), endpoint.address(), endpoint.length) == 0) {
      patience = {};
      setsockopt(channel->socket(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
      if (address.starts_with('@') && channel->local_peer() == 0)
        throw Unavailable(text("{} belongs to another user", address));
      return channel;
    }
    if (start.seconds() > seconds)
      throw Unavailable(text("cannot reach rank 0 at {}: {}", address, std::strerror(errno)));
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace shardcheck::real
