// What the files that declare commands and their flags share.
#pragma once

#include <CLI/CLI.hpp>

#include "client/cli/command_line.h"
#include "client/cli/formats/arguments.h"
#include "client/program/flags.h"

namespace clserve::cli {

class CommandBuilder {
 public:
  CLI::App& program() { return app_; }

  // A new struct for a command's flags to fill. It lives as long as this builder.
  template <typename Arguments>
  Arguments& NewArguments() {
    const auto arguments = std::make_shared<Arguments>();
    arguments_.push_back(arguments);
    return *arguments;
  }

  void AddJsonFlag(CLI::App& app) {
    app.add_flag("--json", invocation_.json, "Print one JSON object, with every value exact");
  }

  // Lists a command. Declaring the flags of all commands would slow each start, so `declare` is
  // called only for the one that the user picks, before its arguments are parsed.
  void AddCommand(CLI::App& parent, const std::string& name, const std::string& summary,
                  std::function<void(CommandBuilder&, CLI::App&)> declare) {
    CLI::App* app = parent.add_subcommand(name, summary);
    app->preparse_callback(
        [this, app, declare = std::move(declare)](size_t /*arguments*/) { declare(*this, *app); });
  }

  // Has the command `app` run as `run(workspace, arguments...)`, with the values that its flags
  // have put in `arguments`.
  template <typename Run, typename... Arguments>
  void SetAction(CLI::App& app, const std::string& examples, Run run,
                 const Arguments&... arguments) {
    AddJsonFlag(app);
    app.footer("Examples:" + examples + "\n\nFor --server and credentials, see `clserve --help`.");
    app.callback([this, run, &arguments...] {
      invocation_.command = [=](const Workspace& workspace) {
        return run(workspace, arguments...);
      };
    });
  }

  static CLI::Option* AddFile(CLI::App& app, const std::string& flag, std::string& path,
                              const std::string& help) {
    return app.add_option(flag, path, help)->type_name("FILE");
  }

  // A flag that gives `setting` a value, where leaving it unset means something else.
  static CLI::Option* AddSwitch(CLI::App& app, const std::string& flag,
                                std::optional<bool>& setting, bool value, const std::string& help) {
    return app.add_flag_callback(
        flag, [&setting, value] { setting = value; }, help);
  }

  void AddTableFlags(CLI::App& app) {
    for (CLI::Option* option : {
             AddParsed(app, "--columns", "LIST", invocation_.table.columns, ParseColumns,
                       "Names, numbers from 1 or ranges, such as x,y or 2-"),
             AddParsed(app, "--dtype", "TYPE", invocation_.table.dtype, ParseDataType,
                       "Read as this type, such as float32, in place of float64"),
             AddParsed(app, "--missing", "NUMBER", invocation_.table.missing, ParseMissing,
                       "What a blank or n/a cell stands for, such as nan"),
             AddParsed(app, "--delimiter", "CHAR", invocation_.table.delimiter, ParseDelimiter,
                       "A character, tab or space"),
             AddParsed(app, "--decimal", "CHAR", invocation_.table.decimal_mark, ParseDecimalMark,
                       "The decimal mark: . or ,"),
             AddParsed(app, "--skip", "N", invocation_.table.skip, ParseNumber<uint32_t>,
                       "Drop this many lines from the top"),
             AddSwitch(app, "--header", invocation_.table.header, true,
                       "The first line names the columns"),
             AddSwitch(app, "--no-header", invocation_.table.header, false,
                       "The first line is data"),
             AddSwitch(app, "--comment-header", invocation_.table.comment_header, true,
                       "The first comment with a word for each column names them"),
             AddSwitch(app, "--no-comment-header", invocation_.table.comment_header, false,
                       "No comment names the columns"),
             app.add_flag("--units", invocation_.table.has_units,
                          "Leave out lines of words between the header and the numbers"),
             AddSwitch(app, "--comments", invocation_.table.comments, true,
                       "Lines that start with # are comments"),
             AddSwitch(app, "--no-comments", invocation_.table.comments, false,
                       "Lines that start with # are data"),
             app.add_flag(
                 "--skip-blank-rows", invocation_.table.skip_blank_rows,
                 "Leave out rows whose cells are all blank, and empty lines in one column"),
         }) {
      option->group("Tables");
    }
    for (CLI::Option* option : {
             app.add_option("--hdu", invocation_.table.hdu,
                            "The HDU of a FITS file, or its number from 0"),
             app.add_option("--dataset", invocation_.table.dataset,
                            "The dataset of an HDF5 file, or a group of columns"),
         }) {
      option->type_name("NAME")->group("Parts of files; FILE:NAME picks one for that file alone");
    }
  }

 protected:
  CLI::App app_;
  Invocation invocation_;

 private:
  std::vector<std::shared_ptr<void>> arguments_;
};

}  // namespace clserve::cli
