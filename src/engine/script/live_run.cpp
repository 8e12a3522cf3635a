#include "engine/script/live_run.h"

#include <ATen/ATen.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <fstream>

#include "engine/devices/devices.h"
#include "engine/intercept/collective_call.h"
#include "engine/parallel/collectives.h"
#include "engine/script/value_counts.h"
#include "engine/script/watchers.h"
#include "engine/strategies/data_parallel.h"
#include "engine/tensors/compare.h"
#include "engine/tensors/digest.h"
#include "engine/tensors/nudge.h"
#include "engine/tensors/pieces.h"
#include "engine/tensors/tree.h"
#include "protocol/wire.h"

namespace dpcheck {
namespace {

using Answer = RankBoard::Answer;

Descriptor open_to_read(const std::filesystem::path& file) {
  return Descriptor(open(file.c_str(), O_RDONLY | O_CLOEXEC));
}

Trial trial_of(const Request& request) {
  if (const auto* search = std::get_if<SearchPlan>(&request)) return search->trial;
  if (const auto* divergence = std::get_if<FindDivergence>(&request)) return divergence->trial;
  return std::get<Run>(request).trial;
}

// The script's own wrapper makes each call, unless the trial cuts it in another way.
class AsWritten final : public Strategy {
 public:
  explicit AsWritten(const TrialContext& context) : Strategy(context), planned_(context) {}

  Value call(Model& model, const Value& arguments, const std::function<Value()>& wrapper) override {
    const Trial& trial = context().trial;
    // A plan is for one of the script's models.
    const bool fits = find(arguments, trial.plan.rows_from) != nullptr;
    const bool has_replicas = trial.wrapping == Wrapping::wrapper && context().devices.size() > 1;
    if (!trial.has_ranks() && fits && (has_replicas || trial.wrapping == Wrapping::series))
      return planned_.call(model, arguments, wrapper);
    const Intercepting on(true);
    return wrapper();
  }

 private:
  DataParallel planned_;
};

}  // namespace

LiveRun::LiveRun(std::filesystem::path folder, ScriptObserver& observer, bool has_ranks)
    : folder_(std::move(folder)),
      observer_(observer),
      has_ranks_(has_ranks),
      request_(decode_request(read_file(open_to_read(folder_ / "request")))),
      trial_(trial_of(request_)),
      log_(observer, trial_.has(Probe::provenance)),
      widths_(observer),
      context_{trial_, placement_, {}, {}, log_, widths_, writer_},
      strategy_(std::make_unique<AsWritten>(context_)),
      session_(context_, *strategy_, traits_, options_),
      has_samples_(std::filesystem::exists(folder_ / "samples")) {
  if (const auto* search = std::get_if<SearchPlan>(&request_)) {
    options_.before_call = [this, shards = search->shards](const Value& arguments) {
      search_.before_call(context_, *model_, arguments, shards);
    };
  }
  if (const auto* run = std::get_if<Run>(&request_)) {
    writer_.folds_gradients = run->folds_gradients;
    options_.small_outputs_only = run->small_outputs_only || trial_.has(Probe::watch);
  }
  divergence_.in_script = true;
  if (has_samples_) divergence_.load(read_record(open_to_read(folder_ / "samples")));
  chain_.emplace(interceptors());
}

// Outermost first.
std::vector<Interceptor> LiveRun::interceptors() {
  const bool watches = trial_.has(Probe::watch);
  const auto own_shard = [this] { return shard(); };
  std::vector<Interceptor> chain;
  if (trial_.devices == Devices::shared) chain.push_back(share_cards());
  if (std::holds_alternative<FindDivergence>(request_)) {
    chain.push_back(switched(computes_, [this, last = static_cast<int>(trial_.batches.size()) - 1](OpCall& call) {
      has_samples_ ? divergence_.look_for_samples(call, log_, last) : divergence_.sample(call, log_, last);
    }));
  }
  const GroupFinder find_group = std::bind_front(&ScriptObserver::group, &observer_);
  if (trial_.has(Probe::taps))
    chain.push_back(switched(computes_, tap_values(log_, static_cast<int>(trial_.batches.size()) - 1, seen_.taps)));
  if (trial_.has(repair::kSumResult) || trial_.has(repair::kSumArgument) || trial_.has(repair::kSumGradient) ||
      trial_.has(repair::kCountOnce))
    chain.push_back(sum_values(log_, trial_, find_group));
  if (trial_.has(repair::kRegroup)) chain.push_back(regroup_sums(log_, trial_, find_group));
  if (log_.provenance() || trial_.has(repair::kOffsetRange))
    chain.push_back(offset_ranges(log_, trial_, placement_.rank));
  chain.push_back(watch_traits(traits_, log_, trial_, c10::Device(c10::kCUDA)));
  if (log_.provenance()) chain.push_back(switched(computes_, trace_provenance(log_)));
  if (trial_.has(Probe::terms))
    chain.push_back(switched(computes_, record_terms(log_, writer_, parameters_, own_shard)));
  if (trial_.has(repair::kWeighTerm)) chain.push_back(switched(computes_, weigh_terms(log_, trial_, own_shard)));
  if (watches) chain.insert(chain.end(), {watch_draws(observer_), watch_gpus(observer_)});
  if (trial_.precision == Precision::float64) chain.push_back(switched(wide_, widen_to_float64()));
  if (!watches) {
    chain.push_back(switched(constant_draws_, fix_draws(traits_.draws, observer_, trial_)));
    chain.emplace_back(std::bind_front(&Widths::around, &widths_));
  }
  if (trial_.has(repair::kSettleTies)) chain.push_back(settle_ties());
  if (trial_.has(repair::kFreezeNorms)) chain.push_back(freeze_norms());
  if (trial_.has(repair::kSuitCudnn)) chain.push_back(suit_cudnn(log_));
  const bool attach = trial_.has(repair::kDifferentiableCollectives);
  if (trial_.has_ranks() && (attach || log_.provenance())) chain.push_back(differentiate_collectives(log_, attach));
  chain.emplace_back(std::bind_front(&LiveRun::call_roll, this));
  if (trial_.has(repair::kMoveStrays) || trial_.has(repair::kLengthsToCpu) || trial_.has(repair::kCastDtypes))
    chain.push_back(rescue_operators(log_, trial_, parameters_));
  return chain;
}

void LiveRun::attach(std::unique_ptr<Model> model) {
  model_ = std::move(model);
  session_.attach(*model_);
}

void LiveRun::join(const std::string& board, int rank, int world, bool has_other_hosts) {
  board_.emplace(folder_ / board, rank, world, has_other_hosts);
  std::tie(placement_.rank, placement_.world) = std::pair(rank, world);
  seen_.transport = is_real(trial_.devices) ? "nccl" : "gloo";
}

void LiveRun::leave() {
  if (board_) board_->set_state(RankBoard::State::ended);
}

void LiveRun::call_roll(OpCall& call) {
  if (!board_ || !involves_group(call)) return call.proceed();
  const CollectiveCall made{collective_name(call.name()), describe_arguments(call), observer_.here()(), in_backward()};
  if (!made.in_backward && trial_.repairs.contains({repair::kSkipCollective, "", made.where}))
    return return_untouched(call);
  const GroupPtr group = group_of(call);
  announce(made, group, !made.in_backward && std::ranges::any_of(call.tensors(), [](const at::Tensor& one) {
             return one.is_floating_point() && one.numel() > 1;
           }));
  call.proceed();
  observer_.after_collective(made, group->getSize() == placement_.world);
}

void LiveRun::announce(const CollectiveCall& made, const GroupPtr& group, bool of_activations) {
  observer_.before_collective(made, group->getSize(), of_activations);
  answer_ = board_ ? board_->announce(group->getGroupName(), group->getSize(), made.operation + made.arguments)
                   : Answer::agreed;
  if (answer_ == Answer::agreed) return;
  seen_.unmet = made;
  observer_.stop();
}

void LiveRun::skip_reduction(const GroupPtr& group) {
  const CollectiveCall made{"all_reduce", "the gradients", observer_.here()(), true};
  announce(made, group, false);
  observer_.after_collective(made, group->getSize() == placement_.world);
}

void LiveRun::skip_step() {
  widths_.take_padded_widths();
  traits_.draws.note_progress();
}

void LiveRun::begin_steps() {
  log_.step = 0;
  wide_ = true;
  if (trial_.has(repair::kWithoutCudnn)) at::globalContext().setUserEnabledCuDNN(false);
  if (trial_.has(Probe::watch)) return;
  // TF32 would only raise the noise floor a thousandfold.
  at::globalContext().setAllowTF32CuDNN(false);
  at::globalContext().setAllowTF32CuBLAS(false);
}

void LiveRun::set_tensors(NamedTensors parameters, const NamedTensors& buffers) {
  parameters_ = std::move(parameters);
  for (const auto& [name, tensor] : parameters_) log_.set_origin(tensor, {Origin::Kind::parameter, name});
  for (const auto& [name, tensor] : buffers) log_.set_origin(tensor, {Origin::Kind::buffer, name});
}

void LiveRun::set_gpus(const std::vector<int>& indices) {
  context_.devices.clear();
  for (const int index : indices) context_.devices.emplace_back(c10::kCUDA, static_cast<c10::DeviceIndex>(index));
}

void LiveRun::nudge_weights(const NamedTensors& parameters) const {
  const Intercepting off(false);
  if (trial_.nudge != 0) nudge(parameters, trial_.nudge, traits_.autocast);
}

void LiveRun::fill_pieces(const Pieces& own, const std::vector<Pieces>& first_run, at::ScalarType computed_in) const {
  const Intercepting off(false);
  if (sharded_) sharded_->fill(own, first_run, computed_in);
}

void LiveRun::note_input(const at::Tensor& input, bool of_layer) {
  const Intercepting off(false);
  const std::scoped_lock lock(mutex_);
  if (!of_layer && input.dim() > 0) step_.rows += input.size(0);
  if (!trial_.has(Probe::watch)) count_values(input, of_layer ? step_.layer_inputs : step_.model_inputs);
}

void LiveRun::record_update(const Update& update) {
  const int step = log_.step;
  const auto own_gradients = [&] {
    std::vector<at::Tensor> gradients;
    for (const auto& [name, parameter] : parameters_) gradients.push_back(parameter.grad());
    return gradient_sample(parameters_, gradients);
  };
  if (trial_.has(Probe::terms) && trial_.has_ranks() && !writer_.has(term_name(step, shard(), 0)))
    writer_.add(term_name(step, shard(), 0), own_gradients());
  if (update.group && trial_.has_ranks() &&
      (trial_.wrapping == Wrapping::series || trial_.has(repair::kAverageGradients))) {
    std::vector<at::Tensor> parameters;
    for (const auto& [name, parameter] : update.parameters) parameters.push_back(parameter);
    const Intercepting on(true);
    average_gradients(update.group, parameters);
  }
  if (trial_.has(Probe::watch)) return;
  const double divisor = trial_.wrapping == Wrapping::whole ? trial_.divisor_of("") : 1;
  const bool records = placement_.rank == 0 && !trial_.has(Probe::printed);
  for (const auto& [name, parameter] : update.parameters) {
    if (!parameter.grad().defined()) continue;
    const double own = trial_.wrapping == Wrapping::whole ? trial_.divisor_of(name) : 1;
    const at::Tensor gradient = readable(own == 1 ? parameter.grad() : parameter.grad() / own);
    if (gradient.any().item<bool>()) step_.digests["the gradient of `" + name + "`"] = digest(gradient);
    if (records) writer_.add_gradient(step, name, gradient);
  }
  step_.has_loss = update.loss.has_value();
  if (update.loss)
    writer_.add(record_name(step, TensorRole::loss, "loss"), at::scalar_tensor(*update.loss / divisor, at::kDouble));
  if (!records) return;
  writer_.add(gradient_sample_name(step), own_gradients() / divisor);
  for (const auto& [name, buffer] : update.buffers) writer_.add(record_name(step, TensorRole::buffer, name), buffer);
}

void LiveRun::close_step() {
  step_.calls = session_.calls();
  step_.argument_elements = session_.argument_elements();
  step_.padded_widths = widths_.take_padded_widths();
  seen_.steps.push_back(std::exchange(step_, {}));
  session_.begin_step();
}

void LiveRun::end_step(const Update& update) {
  const Intercepting off(false);
  if (sharded_) {
    sharded_->record_gradients(update.pieces, update.group, step_);
    step_.has_loss = true;  // somewhere: in a pipeline, only the last stage knows it
  } else {
    record_update(update);
  }
  step_.without_gradient = update.without_gradient;
  close_step();
  traits_.draws.note_progress();
  ++log_.step;
}

void LiveRun::finish(std::optional<Failure> failure, bool stopped) {
  const Intercepting off(false);
  if (!failure && (answer_ == Answer::mismatch || answer_ == Answer::other_failed)) {
    failure = {answer_ == Answer::mismatch ? Failure::Kind::collective : Failure::Kind::bystander,
               "the other ranks do not call this " + seen_.unmet.value_or(CollectiveCall()).operation, "",
               seen_.unmet.value_or(CollectiveCall()).where};
  }
  using State = RankBoard::State;
  const bool unmet = failure && failure->kind == Failure::Kind::collective;
  if (board_)
    board_->set_state(unmet ? State::ended : failure ? State::failed : stopped ? State::stopped : State::ended);
  if (failure) {
    failure->step = log_.step;
    if (placement_.world > 1) failure->replica = placement_.rank;
    if (const std::string refused = take_virtual_refusal(); !refused.empty())
      std::tie(failure->kind, failure->message) = std::pair(Failure::Kind::unsupported, refused);
    session_.close_call();
  }
  if (log_.step >= 0 && (failure || (!stopped && !session_.calls().empty()))) close_step();
  seen_.failure = std::move(failure);
  seen_.events = log_.events();
  traits_.report(seen_);
  seen_.tensor_bytes = seen_.record_bytes = writer_.whole_bytes();

  Reply reply = seen_;
  const bool finds_divergence = std::holds_alternative<FindDivergence>(request_);
  if (finds_divergence) reply = divergence_.result();
  if (std::holds_alternative<SearchPlan>(request_)) reply = search_.result();
  try {
    traits_.draws.require_no_loop();
  } catch (const CannotCheck& error) {
    reply = Refusal{false, error.what()};
  }
  const Descriptor record = finds_divergence ? write_record(divergence_.save()) : writer_.finish();
  const std::string name = folder_ / std::to_string(getpid());
  std::ofstream(name + ".record") << std::ifstream(fmt::format("/proc/self/fd/{}", record.get())).rdbuf();
  std::ofstream(name + ".draft") << encode(reply);
  std::filesystem::rename(name + ".draft", name + ".reply");
}

}  // namespace dpcheck
