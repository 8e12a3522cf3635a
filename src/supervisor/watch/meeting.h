// The folder in which a job's processes leave their journals.
//
// Under srun or mpirun each rank has a dpcheck of its own. They share a folder below --out, and rank 0's judges all the
// ranks that it can see there. A launcher ends all when one fails, so the others wait for its report.
#pragma once

#include <optional>

#include "os/temporary_folder.h"
#include "supervisor/workers/link.h"

namespace dpcheck {

class Meeting {
 public:
  // Throws if there can be no folder.
  Meeting(const Launcher& launcher, const std::filesystem::path& out);
  Meeting(const Meeting&) = delete;
  Meeting& operator=(const Meeting&) = delete;
  ~Meeting();

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path own_folder() const;
  bool judges() const { return rank_ == 0; }

  // This dpcheck's process has ended.
  void leave(int status) const;
  // Rank 0 tells all to stop, since a group cannot go on without one of its ranks.
  void end_all() const;
  bool must_end() const;
  // Rank 0 waits a little for the others' processes to end, and the others wait for its report.
  void wait_for_others() const;
  // The first other than 0.
  int failure() const;

 private:
  std::optional<TemporaryFolder> private_;
  std::filesystem::path folder_;
  int rank_;
  int world_;
};

}  // namespace dpcheck
