// Watches the user's own `malloc` and `new[]`, so that a copy can be held to its block.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>

extern "C" {
void* __real_malloc(size_t);
void* __real_calloc(size_t, size_t);
void* __real_realloc(void*, size_t);
void __real_free(void*);
void* __real__Znam(size_t);
}

namespace {

// A freed block is held back for a while, so that its address means nothing else.
constexpr size_t kHeldBack = 16;

struct Heap {
  std::mutex turn;
  std::map<const char*, int64_t> sizes;  // -1 once it is freed
  std::deque<char*> freed;
};

Heap& heap() {
  static Heap* only = new Heap;
  return *only;
}

void* noted(void* block, size_t size) {
  std::lock_guard<std::mutex> lock(heap().turn);
  if (block) heap().sizes[(char*)block] = size;
  return block;
}

// With the pattern that marks unwritten memory on the device.
void* blank(void* block, size_t size) {
  static const uint16_t mark = std::atoi(std::getenv("WARPPROOF_UNWRITTEN"));
  if (block) std::fill_n((uint16_t*)block, size / 2, mark);
  return noted(block, size);
}

}  // namespace

// The bytes from there to the end of its block: -1 if that is freed, and the most if it is not known.
int64_t warpproof_room(const void* address) {
  std::lock_guard<std::mutex> lock(heap().turn);
  auto next = heap().sizes.upper_bound((const char*)address);
  if (next == heap().sizes.begin()) return INT64_MAX;
  auto [start, size] = *--next;
  int64_t room = start + size - (const char*)address;
  return room > 0 || start == address ? room : INT64_MAX;
}

extern "C" {

void* __wrap_malloc(size_t size) { return blank(__real_malloc(size), size); }
void* __wrap__Znam(size_t size) { return blank(__real__Znam(size), size); }
void* __wrap_calloc(size_t count, size_t size) { return noted(__real_calloc(count, size), count * size); }

void* __wrap_realloc(void* block, size_t size) {
  std::unique_lock<std::mutex> lock(heap().turn);
  heap().sizes.erase((char*)block);
  lock.unlock();
  return noted(__real_realloc(block, size), size);
}

void __wrap_free(void* block) {
  std::lock_guard<std::mutex> lock(heap().turn);
  auto found = heap().sizes.find((char*)block);
  if (found == heap().sizes.end()) return __real_free(block);
  if (found->second < 0) std::abort();  // a second time
  found->second = -1;
  heap().freed.push_back((char*)block);
  if (heap().freed.size() > kHeldBack) {
    heap().sizes.erase(heap().freed.front());
    __real_free(heap().freed.front());
    heap().freed.pop_front();
  }
}
void __wrap__ZdaPv(void* block) { __wrap_free(block); }
void __wrap__ZdaPvm(void* block, size_t) { __wrap_free(block); }

}  // extern "C"
