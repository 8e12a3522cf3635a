// torch's CUDA caching allocator, as far as it decides what is reserved: see c10/cuda/CUDACachingAllocator.cpp.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <tuple>

namespace dpcheck {

class CachingAllocator {
 public:
  // Past a `limit` other than 0, it notes the overflow and goes on.
  CachingAllocator(int64_t limit, bool expands) : limit_(limit), expands_(expands) {}

  // Returns the block's address. It may be larger than was asked for.
  int64_t allocate(int64_t bytes, int stream);
  void release(int64_t address);
  int64_t size_at(int64_t address) const { return blocks_.at(address).size; }

  int64_t allocated() const { return allocated_; }
  int64_t reserved() const { return reserved_; }
  bool has_overflowed() const { return has_overflowed_; }

 private:
  using Pool = std::pair<bool, int>;  // whether it is for small blocks, and its stream
  struct Block {
    int64_t size;
    Pool pool;
    int64_t segment;
    bool is_free = true;
  };
  using Place = std::map<int64_t, Block>::iterator;

  Place add_segment(int64_t bytes, Pool pool);
  Place set_free(Place block);
  void release_cache();

  int64_t limit_;
  bool expands_;
  std::map<int64_t, Block> blocks_;                    // by address
  std::set<std::tuple<Pool, int64_t, int64_t>> free_;  // with their sizes and addresses
  std::map<Pool, int64_t> ends_;                       // of the segments that expand
  int64_t next_address_ = int64_t{1} << 60U;
  int64_t allocated_ = 0;
  int64_t reserved_ = 0;
  bool has_overflowed_ = false;
};

}  // namespace dpcheck
