// The driver's result codes, and the exception that carries one to an entry point.
#pragma once

#include <cstdint>
#include <cstdio>
#include <string>

namespace standin {

using Word = std::uint64_t;

#define STANDIN_ERRORS(X)                                                \
  X(INVALID_VALUE, 1, "invalid argument")                                \
  X(OUT_OF_MEMORY, 2, "out of memory")                                   \
  X(NOT_INITIALIZED, 3, "the driver is not initialized")                 \
  X(NO_DEVICE, 100, "no device was found")                               \
  X(INVALID_DEVICE, 101, "invalid device ordinal")                       \
  X(INVALID_IMAGE, 200, "the image is not a valid cubin")                \
  X(INVALID_CONTEXT, 201, "invalid device context")                      \
  X(NO_BINARY_FOR_GPU, 209, "the cubin does not fit the device")         \
  X(PEER_ACCESS_UNSUPPORTED, 217, "the devices are no peers")            \
  X(INVALID_PTX, 218, "the PTX cannot be interpreted")                   \
  X(INVALID_HANDLE, 400, "invalid resource handle")                      \
  X(NOT_FOUND, 500, "named symbol not found")                            \
  X(NOT_READY, 600, "work is still queued")                              \
  X(ILLEGAL_ADDRESS, 700, "illegal memory access")                       \
  X(LAUNCH_OUT_OF_RESOURCES, 701, "the launch asks too much")            \
  X(PEER_ACCESS_ALREADY_ENABLED, 704, "the peer is enabled")             \
  X(ILLEGAL_INSTRUCTION, 715, "illegal instruction")                     \
  X(MISALIGNED_ADDRESS, 716, "misaligned address")                       \
  X(LAUNCH_FAILED, 719, "the kernel failed")                             \
  X(COOPERATIVE_LAUNCH_TOO_LARGE, 720, "too many blocks")                \
  X(NOT_SUPPORTED, 801, "operation not supported")                       \
  X(STREAM_CAPTURE_UNSUPPORTED, 900, "not permitted during a capture")   \
  X(STREAM_CAPTURE_INVALIDATED, 901, "the capture had an earlier error") \
  X(STREAM_CAPTURE_MERGE, 902, "two captures would merge")               \
  X(STREAM_CAPTURE_UNMATCHED, 903, "the capture did not begin here")     \
  X(STREAM_CAPTURE_UNJOINED, 904, "the capture has unjoined work")       \
  X(STREAM_CAPTURE_ISOLATION, 905, "a dependency on uncaptured work")    \
  X(STREAM_CAPTURE_IMPLICIT, 906, "the legacy stream would be captured") \
  X(CAPTURED_EVENT, 907, "the event was captured")                       \
  X(STREAM_CAPTURE_WRONG_THREAD, 908, "another thread began the capture")

enum Status : int {
  SUCCESS = 0,
#define X(name, code, text) name = code,
  STANDIN_ERRORS(X)
#undef X
};

// `cause` is empty for results that a correct program meets, which are not printed.
struct Failure {
  Status status;
  std::string cause;
};

inline void require(bool condition, Status status, const char* cause = "") {
  if (!condition) throw Failure{status, cause};
}

inline std::string hex(Word value) {
  char text[24];
  std::snprintf(text, sizeof text, "0x%llx", static_cast<unsigned long long>(value));
  return text;
}

constexpr Word round_up(Word size, Word unit) { return (size + unit - 1) / unit * unit; }

// Huge as an integer, a float and a double, so that it cannot hide in a sum.
constexpr int kGarbageByte = 0x7b;
constexpr Word kGarbageWord = 0x0101010101010101 * kGarbageByte;

}  // namespace standin
