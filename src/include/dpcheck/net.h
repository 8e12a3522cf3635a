// A torch::nn::Module with any `forward`, behind one signature.
#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>
#include <torch/nn/utils/rnn.h>

#include <functional>
#include <memory>
#include <type_traits>

#include "dpcheck/value.h"

namespace dpcheck {

using PackedSequence = torch::nn::utils::rnn::PackedSequence;

template <class T>
Value to_value(const T& given) {
  if constexpr (std::is_same_v<T, PackedSequence>) {
    Value packed = Value::tuple(given.data(), given.batch_sizes(), given.sorted_indices(), given.unsorted_indices());
    packed.kind = Value::Kind::packed;
    return packed;
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    return std::apply([](const auto&... fields) { return Value::tuple(to_value(fields)...); }, given);
  } else {
    return Value(given);
  }
}

// Converts a Value to a tensor, a number, a packed sequence, or a vector or tuple of these.
template <class T>
T from_value(const Value& value) {
  if constexpr (std::is_same_v<T, Value>) {
    return value;
  } else if constexpr (std::is_same_v<T, at::Tensor>) {
    return value.tensor;
  } else if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<T>(value.number);
  } else if constexpr (std::is_same_v<T, PackedSequence>) {
    return PackedSequence(value[0].tensor, value[1].tensor, value[2].tensor, value[3].tensor);
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    return [&]<size_t... index>(std::index_sequence<index...>) {
      return T(from_value<std::tuple_element_t<index, T>>(value[index])...);
    }(std::make_index_sequence<std::tuple_size_v<T>>());
  } else {
    T list;
    list.reserve(value.items.size());
    for (const Value& item : value.items) list.push_back(from_value<typename T::value_type>(item));
    return list;
  }
}

struct Net {
  std::shared_ptr<torch::nn::Module> module;
  std::function<Value(const Value& arguments)> forward;
  std::function<Net()> clone;  // only for a torch::nn::Cloneable

  // NOLINTBEGIN(google-explicit-constructor): a scenario's `model` just returns its module
  template <class Module>
  Net(const std::shared_ptr<Module>& built) : module(built), forward(bind(built, &Module::forward)) {
    if constexpr (std::is_base_of_v<torch::nn::Cloneable<Module>, Module>) {
      clone = [built] { return Net(std::dynamic_pointer_cast<Module>(built->clone())); };
    }
  }
  template <class Module>
  Net(const torch::nn::ModuleHolder<Module>& holder) : Net(holder.ptr()) {}
  // NOLINTEND(google-explicit-constructor)

 private:
  template <class... Arguments, class Module, class Method>
  static std::function<Value(const Value&)> bind_as(std::shared_ptr<Module> built, Method method) {
    return [built = std::move(built), method](const Value& arguments) {
      TORCH_CHECK(arguments.items.size() == sizeof...(Arguments), "forward takes ", sizeof...(Arguments),
                  " arguments, and was given ", arguments.items.size());
      auto given = from_value<std::tuple<std::decay_t<Arguments>...>>(arguments);
      return to_value(std::apply([&](auto&... each) { return std::invoke(method, *built, each...); }, given));
    };
  }
  template <class Module, class Owner, class Result, class... Arguments>
  static std::function<Value(const Value&)> bind(const std::shared_ptr<Module>& built,
                                                 Result (Owner::*method)(Arguments...)) {
    return bind_as<Arguments...>(built, method);
  }
  template <class Module, class Owner, class Result, class... Arguments>
  static std::function<Value(const Value&)> bind(const std::shared_ptr<Module>& built,
                                                 Result (Owner::*method)(Arguments...) const) {
    return bind_as<Arguments...>(built, method);
  }
};

}  // namespace dpcheck
