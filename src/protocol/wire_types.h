// Every enumerator and field that crosses processes. tests/architecture holds the fields against their structs.
#pragma once

#include <nlohmann/json.hpp>

#include "protocol/request.h"

// An array of no value or of one.
template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& array, const std::optional<T>& value) {
    array = json::array();
    if (value) array.push_back(*value);
  }
  static void from_json(const json& array, std::optional<T>& value) {
    if (!array.empty()) value = array.at(0).get<T>();
  }
};

namespace dpcheck {

// The library turns what it does not know into the first entry. That is null here, which no message may hold.
template <class Enum>
constexpr Enum kUnknown = static_cast<Enum>(-1);

NLOHMANN_JSON_SERIALIZE_ENUM(StrategyKind, {{kUnknown<StrategyKind>, nullptr},
                                            {StrategyKind::dp, "dp"},
                                            {StrategyKind::ddp, "ddp"},
                                            {StrategyKind::fsdp, "fsdp"},
                                            {StrategyKind::tp, "tp"},
                                            {StrategyKind::pp, "pp"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Numbering::Kind, {{kUnknown<Numbering::Kind>, nullptr},
                                               {Numbering::Kind::dense, "dense"},
                                               {Numbering::Kind::counts, "counts"},
                                               {Numbering::Kind::offsets, "offsets"},
                                               {Numbering::Kind::owners, "owners"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Cut::How, {{kUnknown<Cut::How>, nullptr},
                                        {Cut::How::rows, "rows"},
                                        {Cut::How::share, "share"},
                                        {Cut::How::list, "list"},
                                        {Cut::How::packed, "packed"},
                                        {Cut::How::row_count, "row_count"},
                                        {Cut::How::table, "table"},
                                        {Cut::How::select, "select"},
                                        {Cut::How::rank, "rank"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Join::How, {{kUnknown<Join::How>, nullptr},
                                         {Join::How::rows, "rows"},
                                         {Join::How::interleave, "interleave"},
                                         {Join::How::list, "list"},
                                         {Join::How::fields, "fields"},
                                         {Join::How::packed, "packed"},
                                         {Join::How::same, "same"},
                                         {Join::How::sum, "sum"},
                                         {Join::How::mean, "mean"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Join::Weights, {{kUnknown<Join::Weights>, nullptr},
                                             {Join::Weights::rows, "rows"},
                                             {Join::Weights::total, "total"},
                                             {Join::Weights::total_less_one, "total_less_one"},
                                             {Join::Weights::not_negative, "not_negative"},
                                             {Join::Weights::not_zero, "not_zero"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Filler, {{kUnknown<Filler>, nullptr},
                                      {Filler::none, "none"},
                                      {Filler::pair, "pair"},
                                      {Filler::longest, "longest"},
                                      {Filler::whole, "whole"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Devices, {{kUnknown<Devices>, nullptr},
                                       {Devices::cpu, "cpu"},
                                       {Devices::virtual_gpu, "virtual_gpu"},
                                       {Devices::shared, "shared"},
                                       {Devices::real, "real"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Precision, {{kUnknown<Precision>, nullptr},
                                         {Precision::model, "model"},
                                         {Precision::float64, "float64"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Wrapping, {{kUnknown<Wrapping>, nullptr},
                                        {Wrapping::whole, "whole"},
                                        {Wrapping::series, "series"},
                                        {Wrapping::wrapper, "wrapper"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Probe, {{kUnknown<Probe>, nullptr},
                                     {Probe::provenance, "provenance"},
                                     {Probe::terms, "terms"},
                                     {Probe::memory_only, "memory_only"},
                                     {Probe::shapes_only, "shapes_only"},
                                     {Probe::unlimited, "unlimited"},
                                     {Probe::watch, "watch"},
                                     {Probe::printed, "printed"},
                                     {Probe::layout, "layout"},
                                     {Probe::taps, "taps"},
                                     {Probe::rows, "rows"},
                                     {Probe::state, "state"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Failure::Kind, {{kUnknown<Failure::Kind>, nullptr},
                                             {Failure::Kind::exception, "exception"},
                                             {Failure::Kind::out_of_memory, "out_of_memory"},
                                             {Failure::Kind::collective, "collective"},
                                             {Failure::Kind::bystander, "bystander"},
                                             {Failure::Kind::unsupported, "unsupported"},
                                             {Failure::Kind::crash, "crash"},
                                             {Failure::Kind::hang, "hang"},
                                             {Failure::Kind::too_slow, "too_slow"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Event::Kind, {{kUnknown<Event::Kind>, nullptr},
                                           {Event::Kind::wrapper_call, "wrapper_call"},
                                           {Event::Kind::stray_on_cpu, "stray_on_cpu"},
                                           {Event::Kind::stray_on_gpu, "stray_on_gpu"},
                                           {Event::Kind::lengths_on_gpu, "lengths_on_gpu"},
                                           {Event::Kind::argument_moved, "argument_moved"},
                                           {Event::Kind::cast, "cast"},
                                           {Event::Kind::bad_index, "bad_index"},
                                           {Event::Kind::lookup, "lookup"},
                                           {Event::Kind::output_returned, "output_returned"},
                                           {Event::Kind::batch_statistics, "batch_statistics"},
                                           {Event::Kind::rnn_for_cudnn, "rnn_for_cudnn"},
                                           {Event::Kind::rnn, "rnn"},
                                           {Event::Kind::reduction, "reduction"},
                                           {Event::Kind::blind_collective, "blind_collective"},
                                           {Event::Kind::range, "range"},
                                           {Event::Kind::parameters_listed, "parameters_listed"},
                                           {Event::Kind::state_written, "state_written"},
                                           {Event::Kind::bypass, "bypass"},
                                           {Event::Kind::parameter_defined, "parameter_defined"},
                                           {Event::Kind::reentrant_checkpoint, "reentrant_checkpoint"},
                                           {Event::Kind::buffer_saved, "buffer_saved"},
                                           {Event::Kind::model_moved, "model_moved"}})
NLOHMANN_JSON_SERIALIZE_ENUM(TensorRole, {{kUnknown<TensorRole>, nullptr},
                                          {TensorRole::output, "output"},
                                          {TensorRole::loss, "loss"},
                                          {TensorRole::gradient, "gradient"},
                                          {TensorRole::buffer, "buffer"}})
NLOHMANN_JSON_SERIALIZE_ENUM(TensorError::Mismatch, {{kUnknown<TensorError::Mismatch>, nullptr},
                                                     {TensorError::Mismatch::none, "none"},
                                                     {TensorError::Mismatch::missing, "missing"},
                                                     {TensorError::Mismatch::extra, "extra"},
                                                     {TensorError::Mismatch::shape, "shape"},
                                                     {TensorError::Mismatch::dtype, "dtype"},
                                                     {TensorError::Mismatch::not_finite, "not_finite"},
                                                     {TensorError::Mismatch::per_replica, "per_replica"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Source::Kind, {{kUnknown<Source::Kind>, nullptr},
                                            {Source::Kind::builtin, "builtin"},
                                            {Source::Kind::plugin, "plugin"},
                                            {Source::Kind::python, "python"},
                                            {Source::Kind::pickled, "pickled"},
                                            {Source::Kind::program, "program"},
                                            {Source::Kind::captured, "captured"}})
NLOHMANN_JSON_SERIALIZE_ENUM(HardwareTest::Status, {{kUnknown<HardwareTest::Status>, nullptr},
                                                    {HardwareTest::Status::ok, "ok"},
                                                    {HardwareTest::Status::warning, "warning"},
                                                    {HardwareTest::Status::failed, "failed"},
                                                    {HardwareTest::Status::skipped, "skipped"}})
NLOHMANN_JSON_SERIALIZE_ENUM(HardwareTest::Fault, {{kUnknown<HardwareTest::Fault>, nullptr},
                                                   {HardwareTest::Fault::none, "none"},
                                                   {HardwareTest::Fault::device, "device"},
                                                   {HardwareTest::Fault::link, "link"},
                                                   {HardwareTest::Fault::host_memory, "host_memory"},
                                                   {HardwareTest::Fault::stack, "stack"},
                                                   {HardwareTest::Fault::hang, "hang"},
                                                   {HardwareTest::Fault::crash, "crash"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Examine::Part, {{kUnknown<Examine::Part>, nullptr},
                                             {Examine::Part::stack, "stack"},
                                             {Examine::Part::device, "device"},
                                             {Examine::Part::peer_copies, "peer_copies"},
                                             {Examine::Part::collectives, "collectives"},
                                             {Examine::Part::host_memory, "host_memory"}})

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Location, file, line, function, module)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Repair, name, changes_reference, subject, where, numbers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Course, skips_ahead, whole_epochs_until, last_update)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Feed, deal, reference_ranks, deals_variables, own_evaluation, full_batches,
                                   full_examples, course)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Numbering, kind, guide, dims)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Cut, how, axis, table, rebase, target, hidden)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Join, how, axis, weights, guide, gatherable, dims)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SplitPlan, rows_from, rows_axis, cuts, joins, filler, whole_widths)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BatchRecipe, index, rows, max_length, derived, stride)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Trial, strategy, wrapping, devices, gpus, precision, nudge, batches, repairs, plan,
                                   probes, rotation, reseed, feed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankPlacement, rank, world, device_indices, group, serial, store_host, store_port,
                                   sharers, moves_weights)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Failure, kind, message, traceback, where, step, replica)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Event, kind, step, replica, subject, detail, where, origin)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CallSummary, shard_rows, uncut)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceMemory, peak, held, weights, gradients, reserve, workspace)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CardMemory, total, foreign, device)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Holder, name, bytes, nodes, where)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepSummary, calls, rows, row_digests, digests, without_gradient, padded_widths,
                                   memory, holders, output_bytes, has_loss, model_inputs, layer_inputs,
                                   argument_elements)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CollectiveCall, operation, arguments, where, in_backward)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Moments, shape, squares, weighted_sum, is_activation)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Tap, signature, where, arguments, results)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Observation, failure, steps, events, taps, unmet, transport, weights_digest, weights,
                                   record_bytes, tensor_bytes, lost_weights, needs_gpu, drew_random, drew_choices,
                                   lost_autocast, used_batch_statistics, used_step_function, used_rnn, used_cudnn,
                                   worker_ruined, seconds, card)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorError, step, role, name, mismatch, detail, elements, not_finite, norm_l2,
                                   norm_max, error_l2, error_max)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PlanSearch, found, exact, plan, reductions, indexed_by, seen, call, narrow)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Divergence, found, operation, where, inside_call, later)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TermFit::Term, shard, ordinal, wanted, got, finite)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TermFit, terms, reference_residual, candidate_residual)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Setting, values, line)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Source, kind, path, model, settings, arguments)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RowKey, name, values)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BatchSummary, index, rows, elements, max_length, keys, positions)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Declarations, strategies, accept, expect, steps, hard_splits)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Description, declared, batches, batches_scanned, has_wrap, has_shard, has_collate,
                                   batch_axis, shard_place, digest, torch_version, models, sees_loss, is_script,
                                   hidden_libraries)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Gpu, name, memory_bytes, exclusive, id, problem)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HardwareTest, name, status, detail, fault, fix, device, peer, facts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Examine, part, devices, gpus, placement, seconds, most_bytes, seed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Load, source, seed, steps, scan, most_gpus, gpu_memory)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OpenStore, loopback)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Run, trial, placement, small_outputs_only, folds_gradients)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Compare, pool_outputs, same_dtypes, reference_ranks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SearchPlan, trial, placement, shards)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ValidateBatches, trial, placement, rows_interact)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FindDivergence, trial, placement, shards)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FitTerms, step)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ExportBatches, batches)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Refusal, bad_scenario, message)

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ListGpus, wanted)

}  // namespace dpcheck
