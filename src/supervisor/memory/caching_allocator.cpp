#include "supervisor/memory/caching_allocator.h"

#include <algorithm>

namespace dpcheck {
namespace {

constexpr int64_t kGranule = 512;
constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kLargestSmall = kMiB;
constexpr int64_t kSmallSegment = 2 * kMiB;
constexpr int64_t kMediumSegment = 20 * kMiB;
constexpr int64_t kLeastOfOwnSegment = 10 * kMiB;
constexpr int64_t kRoomToExpand = int64_t{1} << 44U;

int64_t round_up(int64_t bytes, int64_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

int64_t CachingAllocator::allocate(int64_t bytes, int stream) {
  bytes = round_up(bytes, kGranule);
  const Pool pool{bytes <= kLargestSmall, stream};
  const auto best = free_.lower_bound({pool, bytes, 0});
  const bool is_cached = best != free_.end() && std::get<Pool>(*best) == pool;
  const Place place = is_cached ? blocks_.find(std::get<2>(*best)) : add_segment(bytes, pool);
  auto& [address, block] = *place;
  free_.erase({pool, block.size, address});
  if (const int64_t rest = block.size - bytes; pool.first || expands_ ? rest >= kGranule : rest > kLargestSmall) {
    blocks_[address + bytes] = {rest, pool, block.segment};
    free_.emplace(pool, rest, address + bytes);
    block.size = bytes;
  }
  block.is_free = false;
  allocated_ += block.size;
  // Expandable segments give back their free pages when memory is short.
  if (expands_ && limit_ > 0) reserved_ = std::max(allocated_, std::min(reserved_, limit_));
  has_overflowed_ = has_overflowed_ || (limit_ > 0 && reserved_ > limit_);
  return address;
}

void CachingAllocator::release(int64_t address) {
  const Place block = blocks_.find(address);
  allocated_ -= block->second.size;
  set_free(block);
}

CachingAllocator::Place CachingAllocator::add_segment(int64_t bytes, Pool pool) {
  if (expands_) {
    int64_t& end = ends_.try_emplace(pool, (std::ssize(ends_) + 1) * kRoomToExpand).first->second;
    const auto after = blocks_.lower_bound(end);
    const bool has_tail = end % kRoomToExpand > 0 && std::prev(after)->second.is_free;
    const int64_t size =
        round_up(bytes - (has_tail ? std::prev(after)->second.size : 0), pool.first ? kSmallSegment : kMediumSegment);
    reserved_ += size;
    end += size;
    return set_free(blocks_.emplace(end - size, Block{size, pool, end / kRoomToExpand}).first);
  }
  const int64_t size = pool.first                   ? kSmallSegment
                       : bytes < kLeastOfOwnSegment ? kMediumSegment
                                                    : round_up(bytes, kSmallSegment);
  if (limit_ > 0 && reserved_ + size > limit_) release_cache();
  reserved_ += size;
  next_address_ -= size;  // as the driver's mostly fall, which settles ties
  return set_free(blocks_.emplace(next_address_, Block{size, pool, next_address_}).first);
}

// It joins its free neighbours.
CachingAllocator::Place CachingAllocator::set_free(Place block) {
  const auto joins = [&](Place other) {
    return other->second.segment == block->second.segment && other->second.is_free &&
           free_.erase({other->second.pool, other->second.size, other->first}) > 0;
  };
  if (const auto next = std::next(block); next != blocks_.end() && joins(next)) {
    block->second.size += next->second.size;
    blocks_.erase(next);
  }
  if (block != blocks_.begin() && joins(std::prev(block))) {
    std::prev(block)->second.size += block->second.size;
    block = std::prev(blocks_.erase(block));
  }
  block->second.is_free = true;
  free_.emplace(block->second.pool, block->second.size, block->first);
  return block;
}

// Only segments that are free as a whole can go.
void CachingAllocator::release_cache() {
  std::erase_if(free_, [&](const auto& entry) {
    const Place block = blocks_.find(std::get<2>(entry));
    const auto next = std::next(block);
    const int64_t segment = block->second.segment;
    if (block->first != segment || (next != blocks_.end() && next->second.segment == segment)) return false;
    reserved_ -= block->second.size;
    blocks_.erase(block);
    return true;
  });
}

}  // namespace dpcheck
