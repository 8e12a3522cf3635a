#include "os/channel.h"

#include <fcntl.h>
#include <thread>

#include "support.h"

namespace dpcheck {
namespace {

TEST(Channel, MessagesKeepTheirOrderAndTheirFiles) {
  const auto [near, far] = Channel::pair();
  ASSERT_TRUE(near.send({"first", {memory_file("one"), memory_file("two")}}));
  ASSERT_TRUE(near.send({}));
  ASSERT_TRUE(near.send({"", {memory_file("three")}}));

  const Message first = far.receive().value_or(Message());
  EXPECT_EQ(first.bytes, "first");
  ASSERT_EQ(first.files.size(), 2);
  EXPECT_EQ(read_file(first.files[0]), "one");
  EXPECT_EQ(read_file(first.files[1]), "two");
  EXPECT_EQ(fcntl(first.files[0].get(), F_GETFD), FD_CLOEXEC);
  EXPECT_EQ(far.receive().value_or(Message{"lost"}).bytes, "");
  EXPECT_EQ(read_file(far.receive().value_or(Message()).files.at(0)), "three");
}

TEST(Channel, CarriesMoreThanTheSocketHolds) {
  const std::pair<Channel, Channel> ends = Channel::pair();
  const std::string bytes = std::string(8 << 20, 'x') + "end";
  const std::jthread sender([&] { ends.first.send({bytes, {memory_file("after")}}); });
  const Message got = ends.second.receive().value_or(Message());
  EXPECT_TRUE(got.bytes == bytes);
  EXPECT_EQ(read_file(got.files.at(0)), "after");
}

TEST(Channel, AnEndThatHasGoneIsReportedWithoutASignal) {
  auto [near, far] = Channel::pair();
  far.send({"last words"});
  far = {};
  EXPECT_FALSE(near.send({"anyone?"}));
  EXPECT_EQ(near.receive().value_or(Message()).bytes, "last words");
  EXPECT_FALSE(near.receive().has_value());
}

TEST(Channel, HalfAMessageIsNone) {
  auto [near, far] = Channel::pair();
  write_all(far.socket(), "\x05");
  far = {};
  EXPECT_FALSE(near.receive().has_value());
}

TEST(Channel, AJunkHeaderIsNoMessage) {
  auto [near, far] = Channel::pair();
  write_all(far.socket(), "a line that was meant for a log");
  far = {};
  EXPECT_FALSE(near.receive().has_value());
}

TEST(Descriptor, ClosesWithItsLastCopy) {
  Descriptor first = memory_file();
  Descriptor second = first;
  const int number = first.get();
  first = {};
  EXPECT_NE(fcntl(number, F_GETFD), -1);
  second = {};
  EXPECT_EQ(fcntl(number, F_GETFD), -1);
}

TEST(Descriptor, ReadsTheTailOfAFile) {
  EXPECT_EQ(read_file(memory_file("a long log"), 3), "log");
  EXPECT_EQ(read_file(memory_file("log"), 100), "log");
  EXPECT_THROW(read_file(Descriptor()), CannotCheck);
}

}  // namespace
}  // namespace dpcheck
