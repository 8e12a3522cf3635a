#include "supervisor/workers/cluster.h"

#include <algorithm>

#include "os/installation.h"
#include "supervisor/workers/fake_link.h"
#include "support.h"

namespace dpcheck {
namespace {

std::vector<int> gpus_of_ranks(const Cluster& cluster, int ranks, Devices devices, int present) {
  std::vector<int> indices(ranks);
  for (int rank = 0; rank < ranks; ++rank) indices[rank] = device_index(devices, cluster.local_rank(rank), present);
  return indices;
}

TEST(Cluster, RealGpusAreDistinctAndSharedOnesWrapAround) {
  const Cluster alone;
  EXPECT_TRUE(alone.one_host());
  EXPECT_EQ(gpus_of_ranks(alone, 4, Devices::real, 4), (std::vector{0, 1, 2, 3}));
  EXPECT_EQ(gpus_of_ranks(alone, 4, Devices::shared, 4), (std::vector{0, 1, 2, 3}));
  EXPECT_EQ(gpus_of_ranks(alone, 4, Devices::shared, 2), (std::vector{0, 1, 0, 1}));
  EXPECT_EQ(gpus_of_ranks(alone, 4, Devices::shared, 1), (std::vector{0, 0, 0, 0}));
  EXPECT_EQ(gpus_of_ranks(alone, 4, Devices::virtual_gpu, 0), (std::vector{0, 1, 2, 3}));
}

TEST(Cluster, EachHostCountsItsGpusFromZero) {
  FakeLink in_blocks({"a", "a", "b", "b"});
  FakeLink in_turn({"a", "b"});
  EXPECT_FALSE(Cluster(&in_blocks).one_host());
  EXPECT_EQ(gpus_of_ranks(Cluster(&in_blocks), 4, Devices::real, 2), (std::vector{0, 1, 0, 1}));
  EXPECT_EQ(gpus_of_ranks(Cluster(&in_turn), 4, Devices::real, 2), (std::vector{0, 0, 1, 1}));
}

TEST(Cluster, RecordsReachAnotherHostOverTheLink) {
  FakeLink link({"a", "b", "c"});
  Cluster cluster(&link);
  const std::unique_ptr<WorkerProcess> worker = cluster.start(5, {});
  const std::string record("\0\xff tensors", 10);
  worker->channel().send({"request", {memory_file(record), memory_file()}});
  const Message echo = worker->channel().receive().value_or(Message());
  cluster.finish(0);
  EXPECT_EQ(echo.bytes, "request");
  ASSERT_EQ(echo.files.size(), 2);
  EXPECT_EQ(read_file(echo.files[0]), record);
  EXPECT_EQ(link.peers, (std::vector{2, 2, 1, 2}));  // start, the message, and the end for each rank
}

TEST(Cluster, ABrokenLinkIsNotTheWorkersCrash) {
  FakeLink link({"a", "b"});
  link.broken = true;
  Cluster cluster(&link);
  const std::unique_ptr<WorkerProcess> worker = cluster.start(1, {});
  worker->channel().send({"request"});
  EXPECT_FALSE(worker->channel().receive().has_value());
  const Ending ending = worker->end();
  EXPECT_EQ(ending.wait_status, kLostWorker);
  EXPECT_EQ(ending.log, "the link is down");
}

TEST(Cluster, AWorkerThatCannotStartShowsWhatItPrinted) {
  const Runtime runtime{Runtime::Language::program, false, true, {"sh", "-c", "echo no torch here >&2"}};
  EXPECT_TRUE(contains(error_of<CannotCheck>([&] { Cluster().start(0, runtime); }), "no torch here"));
}

TEST(Cluster, WorkersDoNotInheritTheLauncher) {
  const ScopedVariable mpi("OMPI_COMM_WORLD_SIZE", "2");
  const ScopedVariable torchrun("RANK", "1");
  const ScopedVariable own("RANKING", "kept");
  const std::vector<std::string> variables = child_environment();
  EXPECT_EQ(std::ranges::count(variables, "OMPI_COMM_WORLD_SIZE=2"), 0);
  EXPECT_EQ(std::ranges::count(variables, "RANK=1"), 0);
  EXPECT_EQ(std::ranges::count(variables, "RANKING=kept"), 1);
}

}  // namespace
}  // namespace dpcheck
