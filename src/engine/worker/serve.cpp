#include "engine/worker/serve.h"

#include <ATen/ATen.h>
#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include "engine/devices/devices.h"
#include "engine/hardware/examine.h"
#include "engine/hardware/list_gpus.h"
#include "engine/search/experiments.h"
#include "engine/tensors/compare.h"
#include "engine/tensors/digest.h"
#include "engine/tensors/tree.h"
#include "protocol/wire.h"

namespace dpcheck {
namespace {

constexpr int kDefaultSteps = 8;
constexpr size_t kMostIdleBytes = size_t{64} << 20U;

size_t idle_bytes() {
#if __GLIBC_PREREQ(2, 33)
  return mallinfo2().fordblks;
#else
  return static_cast<unsigned>(mallinfo().fordblks);  // it wraps at 4 GiB, which only puts a trim off
#endif
}

// Autograd starts one thread for each device that it sees at its first backward, and never more.
void start_autograd(int most_gpus) {
  set_virtual_gpus(std::max(most_gpus, 1));
  at::ones({1}).requires_grad_().sum().backward();
}

class Worker {
 public:
  explicit Worker(const AdapterLoader& load_adapter) : load_adapter_(load_adapter) {}

  Message answer(const Message& message) {
    received_ = message.files;
    made_ = {};
    Reply reply;
    try {
      reply = std::visit([&](const auto& request) { return Reply(handle(request)); }, decode_request(message.bytes));
    } catch (const BadScenario& error) {
      reply = Refusal{true, error.what()};
    } catch (const UserError& error) {
      // Only a scenario that is being loaded lets its errors come this far.
      reply = Refusal{true, error.failure.traceback.empty() ? error.failure.message : error.failure.traceback};
      if (const std::string refused = take_virtual_refusal(); !refused.empty())
        reply = Refusal{false, "virtual GPUs lack " + refused};
    } catch (const std::exception& error) {
      reply = Refusal{false, failure_of(error).message};
    }
    received_.clear();
    Message answered{encode(reply)};
    if (made_) answered.files.push_back(std::exchange(made_, {}));
    return answered;
  }

 private:
  LoadedScenario& scenario() {
    if (!scenario_) throw CannotCheck("no scenario is loaded");
    return *scenario_;
  }

  std::vector<NamedTensors> records_from(size_t first) const {
    std::vector<NamedTensors> records;
    for (size_t i = first; i < received_.size(); ++i) records.push_back(read_record(received_[i]));
    return records;
  }

  Description handle(const Load& load) {
    scenario_.reset();
    if (has_virtual_gpus()) start_autograd(load.most_gpus);
    scenario_ = std::make_unique<LoadedScenario>(load_adapter_(load.source), load);
    Description& description = scenario_->description;
    description = scenario_->adapter->describe();
    description.batch_axis = scenario_->adapter->batch_axis();
    description.torch_version = torch_version();
    scenario_->batches.read(load.steps.value_or(description.declared.steps.value_or(kDefaultSteps)), load.scan,
                            description);
    // Hosts must run the same code, and not only make the same batches.
    if (load.source.kind == Source::Kind::python || load.source.kind == Source::Kind::plugin) {
      const Descriptor file(open(load.source.path.c_str(), O_RDONLY | O_CLOEXEC));
      if (file.get() >= 0)
        description.digest = mix_digests(description.digest, std::hash<std::string>()(read_file(file)));
    }
    return description;
  }

  static std::vector<Gpu> handle(const ListGpus& request) { return list_gpus(request.wanted); }
  static std::vector<HardwareTest> handle(const Examine& request) { return examine(request); }
  static int handle(const OpenStore& request) { return open_store(request.loopback); }
  Observation handle(const Run& request) {
    return run_trial(scenario(), request, received_.empty() ? NamedTensors() : read_record(received_[0]), made_);
  }
  PlanSearch handle(const SearchPlan& request) { return experiment(search_plan, request); }
  std::vector<bool> handle(const ValidateBatches& request) { return experiment(validate_batches, request); }
  Divergence handle(const FindDivergence& request) { return experiment(find_divergence, request); }

  // These go on after an error. If that has ruined a real GPU's context, what followed means nothing.
  template <class Question>
  typename Question::Answer experiment(typename Question::Answer (*run)(LoadedScenario&, const Question&),
                                       const Question& request) {
    typename Question::Answer answer = run(scenario(), request);
    if (is_real(request.trial.devices) && !are_usable(request.placement.device_indices))
      throw CannotCheck("a batch that was cut from the scenario's has failed in a GPU's kernel");
    return answer;
  }

  std::vector<TensorError> handle(const Compare& request) { return compare_records(records_from(0), request); }

  TermFit handle(const FitTerms& request) {
    return fit_terms(read_record(received_.at(0)), read_record(received_.at(1)), records_from(2), request.step);
  }

  int handle(const ExportBatches& request) {
    NamedTensors tensors;
    for (size_t i = 0; i < request.batches.size(); ++i) {
      visit(scenario().batches.make(request.batches[i]), "batch" + std::to_string(i),
            [&](const Value& value, const std::string& path) {
              if (value.has_tensor()) tensors.emplace_back(path, snapshot(value.tensor));
            });
    }
    made_ = write_record(tensors);
    return static_cast<int>(tensors.size());
  }

  const AdapterLoader& load_adapter_;
  std::unique_ptr<LoadedScenario> scenario_;
  std::vector<Descriptor> received_;
  Descriptor made_;
};

}  // namespace

void serve_requests(const Channel& channel, const AdapterLoader& load_adapter) {
  Worker worker(load_adapter);
  while (std::optional<Message> request = channel.receive()) {
    const Message answer = worker.answer(*request);
    // Other workers need the memory while this one waits.
    request.reset();
    if (idle_bytes() > kMostIdleBytes) malloc_trim(0);
    channel.send(answer);
  }
  _exit(0);
}

}  // namespace dpcheck
