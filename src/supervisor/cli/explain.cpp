#include <iostream>

#include "supervisor/cli/commands.h"
#include "supervisor/report/catalog.h"

namespace dpcheck {

void add_explain(CLI::App& app, Action& action) {
  CLI::App& command = *app.add_subcommand("explain", "Say what a finding means, with an example and the fix");
  command.footer("Example: dpcheck explain loss-weighting");
  CLI::Option* code = command.add_option("code", "A finding's code; without one, all are listed")->type_name("TEXT");
  const CLI::Option* page =
      command.add_flag("--markdown")->description("Print every entry as one Markdown page")->excludes(code);
  command.callback([&action, code, page] {
    action = [code, page] {
      if (*code) {
        std::cout << format_explanation(code->as<std::string>());
      } else {
        std::cout << (*page ? format_findings_page() : format_code_list());
      }
      return 0;
    };
  });
}

}  // namespace dpcheck
