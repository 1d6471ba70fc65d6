// The process that host code runs in. It speaks MessagePack with warpproof over a socket.
#include <execinfo.h>
#include <fenv.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "warpproof/exports.h"
#include "warpproof/message.h"

extern "C" __attribute__((weak)) int __real_main(int, char**, char**);
extern "C" float __real_sqrtf(float);

namespace warpproof {
namespace {

// It is never destroyed, since the user's destructors may still ask for something.
struct State {
  int socket = std::atoi(std::getenv("WARPPROOF_SOCKET"));
  std::vector<Function*> functions;
  std::vector<void (*)()> starters;
  Value released{Value::List};
  int argc = 0;
  char** argv = nullptr;
}* state;

void put(std::string& out, int tag, uint64_t number, int bytes) {
  out += char(tag);
  while (bytes--) out += char(number >> 8 * bytes);
}

void pack(std::string& out, const Value& value) {
  uint64_t bits;
  switch (value.kind) {
    case Value::None: return put(out, 0xc0, 0, 0);
    case Value::Bool: return put(out, 0xc2 + !!value.integer, 0, 0);
    case Value::Integer: return put(out, 0xd3, value.integer, 8);
    case Value::Real: return std::memcpy(&bits, &value.real, 8), put(out, 0xcb, bits, 8);
    case Value::List:
    case Value::Tuple:  // as a map from positions, which tells it from a list
      put(out, value.kind == Value::List ? 0xdd : 0xdf, value.items.size(), 4);
      for (size_t at = 0; at < value.items.size(); ++at) {
        if (value.kind == Value::Tuple) put(out, 0xce, at, 4);
        pack(out, value.items[at]);
      }
      return;
    case Value::Bytes: put(out, 0xc6, value.text.size(), 4), out += value.text; return;
    default:
      std::string text = value.kind == Value::Tensor ? std::to_string(value.handle.cell->number) : value.text;
      put(out, 0xc9, text.size(), 4), put(out, value.kind, 0, 0), out += text;
  }
}

struct Reader {
  uint64_t number(int bytes) {
    uint64_t result = 0;
    while (bytes--) result = result << 8 | uint8_t(*next++);
    return result;
  }
  Value text(Value::Kind kind, size_t size) { return Value(kind, std::string_view((next += size) - size, size)); }
  Value list(size_t size) {
    Value all(Value::List);
    while (size--) all.add(value());
    return all;
  }
  Value extension(size_t size) {
    Value result = text(Value::Kind(number(1)), size);
    if (result.kind == Value::Tensor) result.handle = Handle(std::stoll(result.text));
    return result;
  }
  Value value() {
    int tag = number(1), width = 1 << tag % 4;
    if (tag < 0x80 || tag >= 0xe0) return Value(Value::Integer, int8_t(tag));
    if (tag < 0xa0) return list(tag - 0x90);
    if (tag < 0xc0) return text(Value::Text, tag - 0xa0);
    if (tag < 0xc4) return tag == 0xc0 ? Value() : Value(Value::Bool, tag == 0xc3);
    if (tag < 0xc7) return text(Value::Bytes, number(width));
    if (tag < 0xca) return extension(number(1 << (tag - 0xc7)));
    if (tag < 0xcc) {
      Value real(Value::Real);
      uint64_t bits = number(8);
      return std::memcpy(&real.real, &bits, 8), real;
    }
    if (tag < 0xd0) return Value(Value::Integer, number(width));
    if (tag < 0xd4) return Value(Value::Integer, int64_t(number(width) << (64 - 8 * width)) >> (64 - 8 * width));
    if (tag < 0xd9) return extension(1 << (tag - 0xd4));
    if (tag < 0xdc) return text(Value::Text, number(1 << (tag - 0xd9)));
    return list(number(2 << (tag - 0xdc)));
  }
  const char* next;
};

template <class Call, class Byte>
void transfer(Call call, Byte* data, size_t size) {
  while (size) {
    ssize_t done = call(state->socket, data, size);
    if (done <= 0 && (!done || errno != EINTR)) _exit(0);  // warpproof has gone
    if (done > 0) data += done, size -= done;
  }
}

void send(const char* request, const Value& arguments) {
  void* addresses[48];
  Value callers(Value::List);
  for (int at = 0, count = backtrace(addresses, 48); at < count; ++at) callers.add(encode(addresses[at]));
  std::string out(8, 0);
  put(out, 0x94, 0, 0);
  for (const Value& part : {encode(request), callers, std::exchange(state->released, Value(Value::List))}) pack(out, part);
  pack(out, arguments);
  uint64_t size = out.size() - 8;
  std::memcpy(out.data(), &size, 8);
  transfer(write, out.data(), out.size());
}

Value receive() {
  uint64_t size;
  transfer(read, (char*)&size, 8);
  std::string data(size, 0);
  transfer(read, data.data(), size);
  return Reader{data.data()}.value();
}

// The copy goes on with the socket that follows the command.
Value fork_with_socket() {
  char byte;
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))];
  iovec part{&byte, 1};
  msghdr message{nullptr, 0, &part, 1, control, sizeof control, 0};
  if (recvmsg(state->socket, &message, 0) != 1) _exit(0);
  int socket = *(int*)CMSG_DATA(CMSG_FIRSTHDR(&message));
  signal(SIGCHLD, SIG_IGN);
  pid_t copy = fork();
  if (!copy) prctl(PR_SET_PDEATHSIG, SIGKILL), std::swap(socket, state->socket);
  close(socket);
  return encode(copy);
}

// Its result, or else the type and the message of what it throws.
Value call(Function& function, const std::vector<Value>& arguments) {
  try {
    return items_of(Value::List, std::nullopt, function.call(arguments));
  } catch (const Mismatch&) {
    return items_of(Value::List, "Mismatch", "");
  } catch (const Error& error) {
    return items_of(Value::List, error.type, error.what());
  } catch (const std::exception& error) {
    return items_of(Value::List, "RuntimeError", error.what());
  } catch (...) {
    return items_of(Value::List, "RuntimeError", "Caught an unknown exception!");
  }
}

Value obey(const std::string& command, const std::vector<Value>& given) {
  if (command == "fork") return fork_with_socket();
  if (command == "call") return call(*state->functions[given[0].integer], given[1].items);
  if (command == "settle") return Value();
  if (command == "main") std::exit(__real_main(state->argc, state->argv, environ));
  char* start = (char*)given[0].integer;
  if (command == "write") return std::memcpy(start, given[1].text.data(), given[1].text.size()), Value();
  size_t size = given[1].integer;
  if (command == "read") return Value(Value::Bytes, std::string_view(start, size));
  char* page = start - uintptr_t(start) % getpagesize();
  char* end = start + size;
  size_t before = start - page, after = -uintptr_t(end) % getpagesize();
  size += before;
  // The rest of its pages is filled, so that a store there shows.
  if (command == "map") {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    if (mmap(page, size, PROT_READ | PROT_WRITE, flags, -1, 0) != page) return encode(false);
    return std::memset(page, 0xff, before), std::memset(end, 0xff, after), encode(true);
  }
  if (command == "unmap") {
    bool is_intact = std::count(page, start, '\xff') + std::count(end, end + after, '\xff') == before + after;
    return munmap(page, size), encode(is_intact);
  }
  return encode(mprotect(page, size, PROT_READ | (command == "unlock" ? PROT_WRITE : 0)));
}

// It returns only if warpproof has lent the memory.
void on_signal(int number, siginfo_t* details, void*) { ask("signal", number, details->si_addr); }

__attribute__((constructor(101))) void start() {
  state = new State;
  void* caller;
  backtrace(&caller, 1);  // which loads the unwinder now, and not in a handler
  stack_t stack{new char[1 << 18], 0, 1 << 18};
  sigaltstack(&stack, nullptr);
  struct sigaction action {};
  action.sa_sigaction = on_signal, action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (int number : {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL}) sigaction(number, &action, nullptr);
  signal(SIGINT, SIG_IGN);
  on_exit([](int status, void*) { ask("exit", status & 0xff); }, nullptr);
}

}  // namespace

Value exchange(const char* request, const Value& arguments) {
  while (gettid() != getpid()) send("thread", arguments), pause();
  std::fflush(stdout);
  send(request, arguments);
  for (;;) {
    Value result;
    {
      Value message = receive();
      const std::string& command = message.items[0].text;
      std::vector<Value>& given = message.items[1].items;
      if (command == "return") return std::move(given[0]);
      if (command == "raise") throw Error("RuntimeError", given[0].text);
      result = obey(command, given);
    }
    std::fflush(stdout);
    send("done", Value(Value::List).add(result));
  }
}

void publish(const std::string& name, Function* function, const Value& names, const Value& defaults) {
  ask("publish", name, state->functions.size(), function->types, function->result, names, defaults);
  state->functions.push_back(function);
}

float unread_float(const Value& value) {
  if (feenableexcept(FE_INVALID) < 0 || !(fegetexcept() & FE_INVALID)) ask("unread");
  float tag;
  return std::memcpy(&tag, value.text.data(), sizeof tag), tag;
}

AtStart::AtStart(void (*function)()) { state->starters.push_back(function); }

Handle::Handle(int64_t number) : cell(new Cell{number, 1, {}, {}}) {}
Handle::Handle(const Handle& other) : cell(other.cell) {
  if (cell) ++cell->owners;
}
Handle& Handle::operator=(Handle other) { return std::swap(cell, other.cell), *this; }
Handle::~Handle() {
  if (!cell || --cell->owners) return;
  state->released.add(encode(cell->number));
  delete cell;
}

Value::Value(Kind kind, int64_t integer) : kind(kind), integer(integer) {}
Value::Value(Kind kind, std::string_view text) : kind(kind), text(text) {}
Value::Value(const Value&) = default;
Value::Value(Value&&) noexcept = default;
Value::~Value() = default;
Value& Value::operator=(Value other) { return this->~Value(), *new (this) Value(std::move(other)); }
Value& Value::add(Value item) { return items.push_back(std::move(item)), *this; }

Message::Message() : stream(*new std::ostringstream) {}
Message::~Message() { delete &stream; }
std::string Message::text() const { return static_cast<std::ostringstream&>(stream).str(); }

}  // namespace warpproof

// A norm is often finished on the host.
extern "C" float __wrap_sqrtf(float number) {
  uint32_t bits;
  std::memcpy(&bits, &number, sizeof bits);
  bool is_signalling = (bits & 0x7fc00000) == 0x7f800000 && bits << 9;
  return is_signalling ? warpproof::ask<float>("root", bits) : __real_sqrtf(number);
}

extern "C" void warpproof_missing(const char* name) { warpproof::ask("missing", name); }

extern "C" int __wrap_main(int argc, char** argv) {
  using namespace warpproof;
  state->argc = argc, state->argv = argv;
  for (auto starter : state->starters) starter();
  ask("done", bool(__real_main));  // which is never answered, only followed by commands
  return 0;
}
