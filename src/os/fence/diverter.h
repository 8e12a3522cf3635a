// Points one system call of a script at the view.
#pragma once

#include "os/fence/file_calls.h"
#include "os/fence/listings.h"
#include "os/fence/network.h"

namespace dpcheck {

class Diverter {
 public:
  explicit Diverter(const FenceLayout& layout);
  Diverter(const Diverter&) = delete;
  Diverter& operator=(const Diverter&) = delete;

  // Changes the call's arguments, answers it, or leaves it as it is.
  void divert(Tracee& tracee);
  // Once the script has ended.
  void finish() const { network_.finish(); }

 private:
  void dispatch(Tracee& tracee, const FileCall& call);
  Place resolve(const Tracee& tracee, int folder, const std::string& path, bool follow) const;
  void read(Tracee& tracee, const FileCall& call, bool follow);
  void open(Tracee& tracee, const FileCall& call, unsigned flags);
  void open_how(Tracee& tracee, const FileCall& call);
  void change(Tracee& tracee, const FileCall& call, bool follow) const;
  void change_names(Tracee& tracee, const FileCall& call, unsigned flags) const;
  void tell_working_folder(Tracee& tracee) const;
  void refuse(Tracee& tracee, const std::string& why) const;

  FileView view_;
  Listings listings_;
  Network network_;
  bool starts_python_;
};

}  // namespace dpcheck
