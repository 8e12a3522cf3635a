// What one process of a script has noted of its run. src/python/dpcheck/_live writes it.
#pragma once

#include <filesystem>
#include <numeric>
#include <string>
#include <vector>

#include "protocol/location.h"

namespace dpcheck {

// Each note has the number of updates before it, or -1 before the first step, and most have the user's line.
struct Note {
  int step = 0;
  Location site;
};

struct MeetingNote : Note {
  int rank = 0;
  int world = 0;
};

struct WrapperNote : Note {
  std::string kind;  // "dp" or "ddp"
  int gpus = 0;
  int64_t axis = 0;
  std::vector<std::string> buffers;
};

// A model's first call.
struct RootNote : Note {
  std::vector<int> gpus;
};

// What a rank holds of a model that may be sharded, at its first call.
struct PiecesNote : Note {
  std::vector<std::string> names;
  std::vector<int64_t> elements;
  std::vector<std::string> declared;  // equal for what torch takes for copies; empty where it has no say
  std::vector<bool> constant;
  bool is_declared = false;     // by DTensors or FSDP
  std::vector<int> data_ranks;  // of its FSDP group
};

// See Note [Shard layouts]. It has no ranks if none was found.
struct LayoutNote : Note {
  std::vector<std::string> names;  // of the targets
  int64_t elements = 0;
  std::vector<std::vector<int>> targets;      // by rank and piece
  std::vector<std::vector<uint64_t>> places;  // likewise: equal for copies, and 0 for an empty piece
  std::vector<int64_t> guessed;               // the lengths of the axes on which the ranks' order is a guess
  std::vector<std::pair<int, int>> groups;    // of the rank that notes it
};

// A file with all that this rank has of the model.
struct OwnSaveNote : Note {
  std::string path;
  int64_t elements = 0;  // of those tensors and the ones beside them; 0 if they say themselves that they are parts
};

// The optimiser's parameters, before it steps. Names and digests are there only with several ranks.
struct UpdateNote : Note {
  std::vector<double> rates;
  bool stale = false;  // its parameters have no gradients, and others like them have no optimiser
  std::string loss;
  std::vector<std::string> names;
  std::vector<int64_t> sizes;
  std::vector<uint64_t> weights;
  std::vector<uint64_t> gradients;
  std::vector<uint64_t> pieces;  // digests, in the order of the PiecesNote
  int optimizers = 0;
  double time = 0;  // by the monotonic clock

  int64_t count_weights() const { return std::reduce(sizes.begin(), sizes.end()); }
};

// By the optimiser's parameters: the norms of their changes in a step, and of their gradients.
struct StepNote : Note {
  std::vector<double> moves;
  std::vector<double> gradients;
};

// A model that a step has called, and some of its weights that no optimiser holds.
struct FrozenNote : Note {
  std::string model;
  int64_t digest = 0;
};

// Datasets are numbered as they first get a DataLoader, and passes as they begin.
struct PassNote : Note {
  int dataset = 0;
  int number = 0;
  Location made;          // the DataLoader
  Location sampler_made;  // its DistributedSampler
};

// What the sampler gives for a pass, before that is shortened.
struct OrderNote : PassNote {
  int64_t length = 0;  // in batches
  int64_t size = 0;    // of the dataset
  bool shortened = false;
  std::vector<int64_t> indices;
};

// A large model's batches were cut down.
struct CutNote : Note {
  int rows = 0;    // that a process keeps of each
  int stride = 1;  // of the tokens that are kept
};

struct BatchNote : PassNote {
  int backwards = 0;  // of the whole run, before it
  std::vector<int64_t> digests;
};

struct IdentityNote : Note {
  int dataset = 0;
  int64_t digest = 0;
};

// What the model's first layer gets in a training call.
struct RowsNote : Note {
  std::vector<int64_t> digests;
  std::vector<int64_t> shape;
};

// All that one line has drawn in a step.
struct DrawNote : Note {
  bool shuffles = false;
  bool floating = false;
  std::vector<int64_t> shape;
  int64_t count = 0;
  int64_t digest = 0;
};

struct CollectiveNote : Note {
  std::string operation;
  std::string arguments;
  bool in_backward = false;
  bool in_call = false;  // of a model
  bool in_step = false;  // of an optimiser
  bool of_activations = false;
  int ranks = 0;  // of its group
  int backwards = 0;
};

struct GpuNote : Note {
  int index = 0;
  std::string visible;
};

struct AccessNote : Note {
  std::string path;
  bool writes = false;
  int meetings = 0;  // collectives of all ranks before it
  double began = 0;  // before any delay
  double time = 0;
};

struct ContentNote : Note {
  std::string path;
  std::string digest;  // of all that was written to it
};

struct LoadNote : Note {
  int64_t module = 0;
  int tensors = 0;
  int reached = 0;
  int reachable = 0;  // if the keys lost or gained `module.`
  bool has_prefix = false;
};

// Something written, or the sign of a call without gradients.
struct TextNote : Note {
  std::string text;
  bool evaluates = false;
  bool is_users = false;  // and no library's
};

struct LinesNote : Note {
  std::string file;
  std::vector<int> statements;
  std::vector<int> ran;
};

// One of the user's lines since the ranks last met.
struct TrailNote : Note {
  std::string kind;  // "loop", "if", "leave", "continue" or nothing
};

struct EndNote : Note {
  int rank = 0;
  bool stopped = false;  // by dpcheck
  std::string torch;
  std::string message;              // of a failure
  std::vector<std::string> hidden;  // libraries
  // The rest are of that exception. Times are by the monotonic clock.
  bool has_raised = false;
  double line_began = 0;  // the user's line that raised it, or the model's last call if that began later
  double last_model_call = 0;
  bool is_refusal = false;         // a refused connection, or what a library has made of one
  bool is_after_training = false;  // outside every loop around the last update
};

struct RankNotes {
  std::vector<MeetingNote> meetings, met;
  std::vector<WrapperNote> wrappers;
  std::vector<RootNote> roots;
  std::vector<PiecesNote> pieces;
  std::vector<LayoutNote> layouts;
  std::vector<OwnSaveNote> own_saves;
  std::vector<UpdateNote> updates;
  std::vector<StepNote> steps;
  std::vector<FrozenNote> frozen;
  std::vector<Note> backwards, clips, schedules, joins, saves, enlarged, evaluated_in;
  std::vector<Note> unsynced;  // updates whose last call was made inside `no_sync`
  std::vector<PassNote> passes, evaluating;
  std::vector<OrderNote> orders;
  std::vector<CutNote> cuts;
  std::vector<BatchNote> batches, pass_ends;
  std::vector<IdentityNote> identities;
  std::vector<RowsNote> rows;
  std::vector<DrawNote> draws;
  std::vector<CollectiveNote> collectives;
  std::vector<GpuNote> gpus;
  std::vector<AccessNote> accesses;
  std::vector<ContentNote> contents;
  std::vector<LoadNote> loads;
  std::vector<TextNote> texts;
  std::vector<LinesNote> lines;
  std::vector<TrailNote> trail;
  std::vector<EndNote> finished, failed;  // `failed` is for a process that neither was a rank nor called a model

  int rank() const { return met.empty() ? 0 : met.back().rank; }
  bool takes_part() const { return !met.empty() || !roots.empty() || !finished.empty(); }
  bool ended_by_itself() const { return !finished.empty() && !finished.front().stopped; }
};

// Throws CannotCheck.
RankNotes read_notes(const std::filesystem::path& journal);

}  // namespace dpcheck
