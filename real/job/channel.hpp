#pragma once

#include <sys/types.h>

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/base/stopwatch.hpp"
#include "real/job/parcel.hpp"

namespace shardcheck::real {

/// A connection that carries whole messages and signs of life. Any thread may send; one receives.
class Channel {
 public:
  explicit Channel(int socket);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  int socket() const { return socket_; }

  /// Blocks until it is sent or the connection is gone, which the receiving thread will notice.
  void send(const Parcel& message);

  // These two do not wait: what cannot go at once is dropped.
  void send_sign_of_life();
  void send_last(const Parcel& message);

  /// Adds the messages that have arrived, without blocking. False once the connection has ended.
  /// A block of over `most_bytes` ends it too. Throws std::bad_alloc.
  bool receive(std::vector<Parcel>& messages, uint64_t most_bytes = uint64_t{1} << 48);

  /// The same, but it drops what has arrived.
  bool discard() const;

  double seconds_silent() const { return last_heard_.seconds(); }

  /// Wakes a thread that is blocked in `send`.
  void shut_down() const;

  /// As `process_behind`.
  pid_t local_peer() const;

 private:
  bool unpack(std::vector<Parcel>& messages, uint64_t most_bytes);

  int socket_;
  std::timed_mutex sending_;
  std::string arrived_;
  std::vector<Tensor> tensors_;  // Of the message that is arriving, as bytes.
  size_t unfilled_ = 0;          // Of the last of them.
  Stopwatch last_heard_;
};

/// The process at a socket's other end, if it is on this machine and this user's; else 0.
pid_t process_behind(int socket);

/// Waits for at most `seconds`, until one of the sockets can be read. Negative ones are skipped.
void await_input(const std::vector<int>& sockets, double seconds);

/// An address is `HOST:PORT`, or `@NAME` for a socket that only this machine can reach.
class Listener {
 public:
  /// With `on_every_interface`, only the address's port counts. Throws Unavailable.
  Listener(const std::string& address, bool on_every_interface);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  int socket() const { return socket_; }

  /// Null if nobody is waiting.
  std::unique_ptr<Channel> accept() const;

 private:
  int socket_ = -1;
  bool is_local_;
};

/// Tries until the other end listens. Throws Unavailable after `seconds`.
std::unique_ptr<Channel> connect_to(const std::string& address, double seconds);

}  // namespace shardcheck::real
