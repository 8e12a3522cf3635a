#include "supervisor/memory/caching_allocator.h"

#include <gtest/gtest.h>

namespace dpcheck {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

TEST(CachingAllocator, TakesSegmentsByTheSizeOfTheBlock) {
  CachingAllocator allocator(0, false);
  allocator.allocate(1, 0);
  EXPECT_EQ(allocator.allocated(), 512);
  EXPECT_EQ(allocator.reserved(), 2 * kMebibyte);
  allocator.allocate(3 * kMebibyte, 0);
  EXPECT_EQ(allocator.reserved(), 22 * kMebibyte);
  // The last mebibyte is too little to be split off.
  EXPECT_EQ(allocator.size_at(allocator.allocate(31 * kMebibyte, 0)), 32 * kMebibyte);
}

TEST(CachingAllocator, JoinsFreeNeighboursAndKeepsThemForTheirStream) {
  CachingAllocator allocator(0, false);
  const int64_t first = allocator.allocate(8 * kMebibyte, 0);
  allocator.release(allocator.allocate(8 * kMebibyte, 0));
  allocator.release(first);
  allocator.release(allocator.allocate(18 * kMebibyte, 0));
  EXPECT_EQ(allocator.reserved(), 20 * kMebibyte);
  allocator.allocate(18 * kMebibyte, 1);
  EXPECT_EQ(allocator.reserved(), 38 * kMebibyte);
}

TEST(CachingAllocator, GivesBackOnlySegmentsThatAreFreeAsAWhole) {
  for (const bool keeps_a_block : {false, true}) {
    CachingAllocator allocator(100 * kMebibyte, false);
    allocator.release(allocator.allocate(60 * kMebibyte, 0));
    if (keeps_a_block) allocator.allocate(2 * kMebibyte, 0);
    allocator.allocate(70 * kMebibyte, 0);
    EXPECT_EQ(allocator.has_overflowed(), keeps_a_block);
  }
}

TEST(CachingAllocator, ExpandsASegmentByWhatItsFreeEndLacks) {
  CachingAllocator allocator(0, true);
  allocator.release(allocator.allocate(60 * kMebibyte, 0));
  allocator.allocate(70 * kMebibyte, 0);
  EXPECT_EQ(allocator.reserved(), 80 * kMebibyte);
}

}  // namespace
}  // namespace dpcheck
