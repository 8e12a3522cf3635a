// What the processes of a script have noted about its models. src/python/dpcheck/_capture writes it.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "os/temporary_folder.h"
#include "protocol/location.h"

namespace dpcheck {

struct CapturedModel {
  std::string id;
  std::string name;
  std::string wrapper;  // "dp", "ddp", or nothing
  std::string entry;
  int world = 1;
  bool on_gpu = false;
  bool called = false;
  bool trained = false;
  bool raised = false;                              // in a call or its backward, even if the script caught it
  std::string error;                                // why it could not be captured
  Location update;                                  // where its optimiser steps
  std::map<int, std::vector<std::string>> weights;  // by rank: a digest after each update
};

struct ScriptFailure {
  std::string model;  // that was running, if any
  std::string message;
  std::string traceback;
  Location where;
  bool out_of_memory = false;
  double time = 0;
};

// A rank in init_process_group.
struct Meeting {
  int rank = 0;
  int world = 0;
  Location where;
};

struct Capture {
  std::vector<CapturedModel> models;
  std::optional<ScriptFailure> failure;  // the first
  std::vector<Meeting> meetings;         // that never came about
  std::set<std::string> unseen;
  std::vector<Location> waiting;  // where processes were inside torch when they ended
};

// A private folder that goes with its object.
class CaptureFolder {
 public:
  struct Settings {
    int steps = 0;
    int64_t seed = 0;
    std::string entry;
    bool constructors = false;
  };

  explicit CaptureFolder(const Settings& settings);

  const std::filesystem::path& path() const { return folder_.path(); }
  // Polled while the script runs, so it lies apart from the calls, which may be thousands of files.
  std::filesystem::path states() const { return folder_ / "states"; }
  Capture read() const;

 private:
  TemporaryFolder folder_;
};

}  // namespace dpcheck
