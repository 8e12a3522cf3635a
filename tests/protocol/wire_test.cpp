#include "protocol/wire.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "support.h"

namespace dpcheck {
namespace {

Trial trial_with_repairs() {
  Trial trial{StrategyKind::ddp, Wrapping::series, Devices::shared, 4, Precision::float64, 7};
  trial.batches = {{3, {2, 0, 2}, 5, "a shard of one row"}, {}};
  trial.repairs = {repair::kMoveStrays, {repair::kKeepOnCpu, "lengths"}, {repair::kKeepOnCpu, "mask"}};
  trial.plan.cuts["order"] = {Cut::How::table, 1, {Numbering::Kind::counts, "sizes", 2}, true};
  trial.plan.joins["output[1]"] = {Join::How::mean, 1, Join::Weights::not_zero, "targets", false};
  trial.plan.filler = Filler::longest;
  trial.repairs.insert({repair::kSkipCollective, "", {"model.py", 31, "forward", "encoder"}});
  trial.probes = {Probe::terms};
  return trial;
}

TEST(Wire, ARunKeepsItsTrialAndPlacement) {
  const dpcheck::Run sent{trial_with_repairs(), {1, 4, {3, 0}, 8, 9, "127.0.0.1", 29500}};
  const auto got = std::get<dpcheck::Run>(decode_request(encode(Request(sent))));
  EXPECT_TRUE(got.trial == sent.trial);
  EXPECT_EQ(got.placement.device_indices, sent.placement.device_indices);
  EXPECT_EQ(got.placement.store_host, "127.0.0.1");
  EXPECT_EQ(got.placement.store_port, 29500);
}

template <class Variant, size_t... index>
std::vector<Variant> every_alternative(std::index_sequence<index...> /*unused*/) {
  return {Variant(std::in_place_index<index>)...};
}

TEST(Wire, EveryKindOfMessageKeepsItsKind) {
  for (const Request& sent : every_alternative<Request>(std::make_index_sequence<std::variant_size_v<Request>>())) {
    EXPECT_EQ(decode_request(encode(sent)).index(), sent.index());
  }
  for (const Reply& sent : every_alternative<Reply>(std::make_index_sequence<std::variant_size_v<Reply>>())) {
    EXPECT_EQ(decode_reply(encode(sent)).index(), sent.index());
  }
}

TEST(Wire, NumbersKeepEveryBit) {
  TensorError sent;
  sent.norm_l2 = 0.1;
  sent.norm_max = std::numeric_limits<double>::denorm_min();
  sent.error_l2 = std::nan("");
  sent.error_max = -std::numeric_limits<double>::infinity();
  sent.elements = std::numeric_limits<int64_t>::min();
  const TensorError got = std::get<std::vector<TensorError>>(decode_reply(encode(Reply(std::vector{sent})))).at(0);
  EXPECT_EQ(got.norm_l2, sent.norm_l2);
  EXPECT_EQ(got.norm_max, sent.norm_max);
  EXPECT_TRUE(std::isnan(got.error_l2));
  EXPECT_EQ(got.error_max, sent.error_max);
  EXPECT_EQ(got.elements, sent.elements);
}

TEST(Wire, AnObservationKeepsBytesThatAreNotText) {
  const std::string bytes("\xff\0\x1b", 3);
  Observation sent{.failure = Failure{.message = bytes, .step = -1}, .weights_digest = UINT64_MAX};
  const auto got = std::get<Observation>(decode_reply(encode(Reply(sent))));
  EXPECT_EQ(got.failure.value_or(Failure()).message, bytes);
  EXPECT_EQ(got.failure.value_or(Failure()).step, -1);
  EXPECT_EQ(got.weights_digest, UINT64_MAX);
  EXPECT_FALSE(got.unmet.has_value());
}

TEST(Wire, FalseIsNotTheSameAsUnsaid) {
  const auto got = std::get<Description>(decode_reply(encode(Reply(Description{.declared = {.hard_splits = false}}))));
  EXPECT_EQ(got.declared.hard_splits, std::optional(false));
  EXPECT_EQ(got.declared.steps, std::nullopt);
}

TEST(Wire, ACutOrPaddedMessageIsRefused) {
  const std::string bytes = encode(Request(dpcheck::Run{trial_with_repairs()}));
  for (size_t size = 0; size < bytes.size(); ++size) EXPECT_THROW(decode_request(bytes.substr(0, size)), CannotCheck);
  EXPECT_THROW(decode_request(bytes + "x"), CannotCheck);
}

TEST(Wire, AnUnknownKindIsRefused) {
  EXPECT_TRUE(contains(error_of<CannotCheck>([] { decode_reply("\x82\x17\x80"); }), "unknown kind"));
}

TEST(Wire, DamageIsNeverAnyOtherError) {
  const std::string bytes = encode(Request(dpcheck::Run{trial_with_repairs()}));
  int refused = 0;
  for_seeds(500, [&](Dice& dice) {
    std::string damaged = bytes;
    damaged[dice.between(0, static_cast<int>(bytes.size()) - 1)] = static_cast<char>(dice.between(0, 255));
    refused += contains(error_of<CannotCheck>([&] { decode_request(damaged); }), "message") ? 1 : 0;
  });
  EXPECT_GT(refused, 100);
}

TEST(Wire, NestingAndCountsHaveLimits) {
  const auto error_in = [](const std::string& bytes) { return error_of<CannotCheck>([&] { decode_reply(bytes); }); };
  EXPECT_TRUE(contains(error_in(std::string(1'000'000, '\x81')), "nested too deeply"));
  EXPECT_TRUE(contains(error_in(std::string(1'000'000, '\x7F')), "foreign item"));
  EXPECT_TRUE(contains(error_in("\x9B" + std::string(8, '\x7F')), "cut short"));
}

TEST(Wire, AValueMustFitItsField) {
  const auto error_with = [](const char* field, const nlohmann::json& value) {
    nlohmann::json message = nlohmann::json::from_cbor(encode(Request(Examine{})));
    message[1][field] = value;
    std::string bytes;
    nlohmann::json::to_cbor(message, bytes);
    return error_of<CannotCheck>([&] { decode_request(bytes); });
  };
  EXPECT_EQ(error_with("gpus", 2), "nothing was thrown");
  EXPECT_TRUE(contains(error_with("gpus", 1e300), "a fraction"));
  EXPECT_TRUE(contains(error_with("gpus", INT64_MAX), "does not fit"));
  EXPECT_TRUE(contains(error_with("devices", "borrowed"), "does not fit"));
  EXPECT_TRUE(contains(error_with("no_such_field", 1), "does not fit"));
}

TEST(Wire, OnlyChoicesThatExistArrive) {
  const auto sent_as = [](Devices devices) {
    return std::get<dpcheck::Run>(decode_request(encode(Request(dpcheck::Run{{.devices = devices}})))).trial.devices;
  };
  EXPECT_EQ(sent_as(Devices::real), Devices::real);
  EXPECT_THROW(sent_as(static_cast<Devices>(4)), CannotCheck);
  EXPECT_THROW(sent_as(static_cast<Devices>(-1)), CannotCheck);
}

}  // namespace
}  // namespace dpcheck
