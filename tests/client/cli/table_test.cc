#include "client/cli/formats/table/table.h"

#include <cmath>

#include "absl/strings/str_join.h"
#include "client/cli/formats/table/labels.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace clserve::cli {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

testing::AssertionResult ReadsAs(const std::string& text, const Tensor& expected,
                                 const TableOptions& options = {}) {
  const absl::StatusOr<Array> table = ParseTable(text, options);
  if (!table.ok()) return testing::AssertionFailure() << table.status() << " for\n" << text;
  return SameTensor(table->tensor, expected) << " for\n" << text;
}

Tensor Doubles(int64_t columns, const std::vector<double>& values) {
  return Tensor::Of({std::ssize(values) / columns, columns}, values);
}

TEST(Table, EverySpellingGivesTheCleanResult) {
  for (const char* text : {
           "1.5,-2\n1234.5,4\n",
           "x,y\n1.5,-2\n1234.5,4",
           "\ufeff1.5,-2\r\n1234.5,4\r\n",
           "x,y\r1.5,-2\r1234.5,4\r",
           "\n\nx, y \n\n 1.5 , -2\n  \n1234.5,\t4\n,\n\n",
           "x,y,\n1.5,-2,\n1234.5,4,\n",
           "1.5,-2,\n1234.5,4,\n",
           "Survey 2024\nx,y\n1.5,-2\n1234.5,4\n",
           "Survey, north field, 2024 season\n\nx,y\n1.5,-2\n1234.5,4\n",
           "Survey\n1.5,-2\n1234.5,4\n",
           "\"Big\" survey\nx,y\n1.5,-2\n1234.5,4\n",
           "# made 2024, run 7\n# x,y\n1.5,-2\n# 9,9\n1234.5,4\n",
           "x,y\n(m),[s]\n1.5,-2\n1234.5,4\n",
           "x y\n--- ---\n1.5 -2\n1234.5 4\n",
           "sep=;\nx;y\n1,5;-2\n1234,5;4\n",
           "x;y\n1,5;\u22122\n1.234,5;+4\n",
           "x;y\n1,5;-2\n1\u00a0234,5;4\n",
           "x;y\n1.5;-2\n1'234.5;4\n",
           "x\ty\n1,5\t-2\n1234,5\t4\n",
           "x|y\n1.5|-2\n1234.5|4\n",
           "  x   y\n  1.5  -2\n1234.5   4\n",
           "\"x\",\"y\"\n\"1.5\",\"-2\"\n\"1,234.5\",\"4\"\n",
           "x,y\n\"1,5\",-2\n\"1234,5\",4\n",
           "x,y\n15e-1,-2.0\n1.2345E+03,4.\n",
           ",x,y\n0,1.5,-2\n1,1234.5,4\n",
           ",0,1\n0,1.5,-2\n1,1234.5,4\n",
           "Unnamed: 0,x,y\n0,1.5,-2\n1,1234.5,4\n",
           ",Unnamed: 0.1,Unnamed: 0,x,y\n0,0,0,1.5,-2\n1,1,1,1234.5,4\n",
           "\"x\" \"y\"\n\"1\" 1.5 -2\n\"2\" 1234.5 4\n",
           "\"x\" \"y\"\n\"Vega\" 1.5 -2\n\"Alpha Cen\" 1234.5 4\n",
           "\"\",\"x\",\"y\"\n\"1\",1.5,-2\n\"2\",1234.5,4\n",
           "\"x\";\"y\"\n\"1\";1,5;-2\n\"2\";1234,5;4\n",
           "x y\n#1 3\n1.5 -2\n  #commented out\n#\"\n1234.5 4\n## the end!\n",
           "#x,y\n1.5,-2\n#9,9\n1234.5,4\n",
           "#,x,y\n1,1.5,-2\n2,1234.5,4\n",
           " 1.50000000D+00 -2.0d0\n 0.12345000D+04  4.D0\n",
           "Survey\nChannel 1,Channel 2\n1.5,-2\n1234.5,4\n",
           "2theta,intensity\n1.5,-2\n1234.5,4\n",
           "Values,\nx,y\n1.5,-2\n1234.5,4\n",
           "Survey,\n,\nx,y\n1.5,-2\n1234.5,4\n,\n\"\",\"\"\n",
       }) {
    EXPECT_TRUE(ReadsAs(text, Doubles(2, {1.5, -2, 1234.5, 4})));
  }
}

TEST(Table, ReadsOneColumnOrOneRow) {
  for (const char* text :
       {"1.234\n2\n", "\n1.234\n2\n\n", "# c\n\n1.234\n2\n", "v\r\r\n1.234\r\r\n2\r\r\n",
        "Log 20240101\n1.234\n2\n", "v\n\"1.234\"\n2"}) {
    EXPECT_TRUE(ReadsAs(text, Doubles(1, {1.234, 2})));
  }
  EXPECT_TRUE(ReadsAs("1,5\n2,25\n", Doubles(2, {1, 5, 2, 25})));
  EXPECT_TRUE(ReadsAs("0,1,2", Doubles(3, {0, 1, 2})));
}

TEST(Table, ReadsUtf16) {
  EXPECT_TRUE(ReadsAs({"\xff\xfe\x31\0\t\0\x32\0\n\0", 10}, Doubles(2, {1, 2})));
  EXPECT_TRUE(ReadsAs({"\xfe\xff\0\x31\0\t\0\x32", 8}, Doubles(2, {1, 2})));
}

TEST(Table, RefusalsNameThePlace) {
  const std::pair<const char*, const char*> cases[] = {
      {"\n \n", "empty"},
      {"x,y\n", "line 1, 'x,y', has no row of numbers below it"},
      {"x,y\n1,2\n\n3\n4,5\n", "line 4 has 1 column, but line 1 has 2"},
      {"1,2\r\n3,4,5\r\n6,7\r\n", "line 2 has 3 columns"},
      {"1,2\n3,4,5\n6,7,8\n", "line 2 has 3 columns, but line 1 has 2"},
      {"7\n3,4\n6,7\n", "line 2 has 2 columns"},
      {"x,y\n1,5,2,25\n", "line 2 has 4 columns"},
      {"1,2,3\n4,5", "may be truncated"},
      {"x,y\n1,2\n3,\"4\n5,6\n", "line 3, '3,\"4', has a quote"},
      {"x,name\n1,Vega\n", "line 2, column 2 'name': 'Vega' is not a number"},
      {"x,y\nabout 1,2\n3,4\n", "line 2, column 1 'x': 'about 1'"},
      {"about 1,2\n3,4\n", "pass --header"},
      {"x,y\nn/a,n/a\n3,4\n", "line 2, column 1 'x': 'n/a' is a missing value"},
      {"#DIV/0!,2\n3,4\n", "line 1, column 1: '#DIV/0!' is a missing value"},
      {"x,y\n1,2\n#####,4\n", "may be a comment or a row"},
      {"rank,x\n#1,2\n", "--no-comments"},
      {"1,\n3,4\n", "line 1, column 2: '' is a missing value"},
      {"x\nabout 3\n4\n5\n", "line 2, 'about 3', may be a header or a row"},
      {"x\n(3)\n4\n", "line 2, '(3)', may be"},
      {"x,y\n1,0x10\n", "'0x10' is not a number"},
      {"x,y\n1,1e999\n", "does not fit float64"},
      {"x;y\n1,5;2\n2.5;3\n", "'2.5' does not have this table's decimal mark ','"},
      {"x;y\n1,5;12.34,5\n", "'12.34,5' is not a number"},
      {"x,y\n1,\033[2J\n", "'\\x1b[2J'"},
  };
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(std::string(ParseTable(text).status().message()), HasSubstr(message)) << text;
  }
}

TEST(Table, AnAmbiguousNumberNeedsAFlag) {
  for (const char* text : {"1,234;7\n", "1.234;7\n", "\"1,234\",7\n", "\"1\",\" 1,234\"\n",
                           "1,234\t7\n", "1.234\t7\n"}) {
    EXPECT_TRUE(FailsWith(ParseTable(text), absl::StatusCode::kInvalidArgument, "ambiguous"));
  }
  EXPECT_TRUE(ReadsAs("1,234;7\n", Doubles(2, {1.234, 7}), {.decimal_mark = ','}));
  EXPECT_TRUE(ReadsAs("1,234;7\n", Doubles(2, {1234, 7}), {.decimal_mark = '.'}));
  EXPECT_TRUE(ReadsAs("1,234;7\n1;0,125\n", Doubles(2, {1.234, 7, 1, 0.125})));
  EXPECT_TRUE(ReadsAs("1.234;7\n1;0,125\n", Doubles(2, {1234, 7, 1, 0.125})));

  const std::string prices = "price\n1,5\n2,25\n";
  EXPECT_TRUE(FailsWith(ParseTable(prices), absl::StatusCode::kInvalidArgument, "one number or"));
  EXPECT_FALSE(ParseTable("1,5\n2,25\n", {.named_tsv = true}).ok());
  EXPECT_TRUE(ReadsAs(prices, Doubles(1, {1.5, 2.25}), {.decimal_mark = ','}));
  EXPECT_TRUE(ReadsAs(prices, Doubles(2, {1, 5, 2, 25}), {.delimiter = ','}));
}

TEST(Table, TwoLikelyReadingsAreRefusedUntilAFlagSettlesThem) {
  struct Case {
    std::string text;
    const char* flag;
    TableOptions settled;
    Tensor expected;
    TableOptions unsettled = {};
  };
  const Case cases[] = {
      {"0,1,2\n10,20,30\n", "--header", {.header = true}, Doubles(3, {10, 20, 30})},
      {"0,1\n10,20\n", "--no-header", {.header = false}, Doubles(2, {0, 1, 10, 20})},
      {"2019,2020\n3,4\n", "--header", {.header = true}, Doubles(2, {3, 4})},
      {"id,2019,2020\na,3,4\n",
       "--header",
       {.columns = {"2-"}, .header = true},
       Doubles(2, {3, 4}),
       {.columns = {"2-"}}},
      {"400nm,410nm\n3,4\n", "--header", {.header = true}, Doubles(2, {3, 4})},
      {"3kg\n4\n", "--skip", {.skip = 1}, Doubles(1, {4})},
      {"x y\n1 3 4\n2 5 6\n", "--header", {.header = true}, Doubles(2, {3, 4, 5, 6})},
      {"My data\n1 3 4\n", "--skip", {.skip = 1}, Doubles(3, {1, 3, 4})},
      {"1,05\n2,5\n", "--decimal ,", {.decimal_mark = ','}, Doubles(1, {1.05, 2.5})},
      {"1.234\t7\n", "--decimal .", {.decimal_mark = '.'}, Doubles(2, {1.234, 7})},
      {"x,y\n1,1\n,\n5,5\n", "--missing", {.missing = "nan"}, Doubles(2, {1, 1, NAN, NAN, 5, 5})},
      {"x,y\n,\n5,5\n", "--skip-blank-rows", {.skip_blank_rows = true}, Doubles(2, {5, 5})},
      {"x\n1\n\"\"\n3\n", "--missing", {.missing = "0"}, Doubles(1, {1, 0, 3})},
      {"colour,x\n#ff0000,1\nblue,2\n",
       "--no-comments",
       {.columns = {"x"}, .comments = false},
       Doubles(1, {1, 2}),
       {.columns = {"x"}}},
      {"star,x\nDeneb,2\n#Vega,1\n",
       "--comments",
       {.columns = {"x"}, .comments = true},
       Doubles(1, {2}),
       {.columns = {"x"}}},
      {"rank,x\n#1,5\n#2,6\n",
       "--no-comments",
       {.columns = {"x"}, .comments = false},
       Doubles(1, {5, 6}),
       {.may_be_empty = true}},
      {"x,t\nm,s\n1,2\n", "--units", {.has_units = true}, Doubles(2, {1, 2})},
      {"Log\nvalue\n1\n", "--skip", {.skip = 1}, Doubles(1, {1})},
      {"x\n1\n\n3\n", "--missing", {.missing = "nan"}, Doubles(1, {1, NAN, 3})},
      {"x\r\n\r\n1\r\n\r\n", "--missing", {.missing = "0"}, Doubles(1, {0, 1, 0})},
      {"\n1\n\n3", "--missing", {.missing = "0"}, Doubles(1, {0, 1, 0, 3})},
      {"x\n1\n\n3\n", "--skip-blank-rows", {.skip_blank_rows = true}, Doubles(1, {1, 3})},
      {"x,y\n<NA>,<NA>\n1,2\n", "--missing", {.missing = "0"}, Doubles(2, {0, 0, 1, 2})},
      {"\\N,\\N\n1,2\n", "--missing", {.missing = "0"}, Doubles(2, {0, 0, 1, 2})},
      {"# x y\n1 2\n",
       "--comment-header",
       {.comment_header = true, .stores_names = true},
       Doubles(2, {1, 2}),
       {.stores_names = true}},
      {"# dec (deg), then ra (deg)\n1 2\n",
       "--no-comment-header",
       {.expected_columns = {"ra", "dec"}, .comment_header = false},
       Doubles(2, {1, 2}),
       {.expected_columns = {"ra", "dec"}}},
  };
  for (const auto& [text, flag, settled, expected, unsettled] : cases) {
    EXPECT_TRUE(FailsWith(ParseTable(text, unsettled), absl::StatusCode::kInvalidArgument, flag))
        << text;
    EXPECT_TRUE(ReadsAs(text, expected, settled));
  }
}

TEST(Table, IntegersAboveManyFractionsMayBeNames) {
  std::string column;
  std::string pairs;
  for (int row = 0; row < 12; ++row) {
    absl::StrAppend(&column, row, ".5\n");
    absl::StrAppend(&pairs, row, ".5,1.25\n");
  }
  for (const std::string& text : {"0\n" + column, "400,410\n" + pairs}) {
    EXPECT_TRUE(FailsWith(ParseTable(text), absl::StatusCode::kInvalidArgument, "--no-header"));
  }
  for (const std::string& text : {"0\n1\n" + column, "0,0\n" + pairs, "# x,y\n0,1\n" + pairs}) {
    EXPECT_OK(ParseTable(text).status()) << text;
  }
}

TEST(Table, TheColumnNumbersOfAFrameMayBeNames) {
  for (const char* text : {"0\n5.5\n7.5\n9.5\n", "0\n5\n7\n9\n", "2,0,1\n.5,.1,.2\n.3,.4,.6\n",
                           "1,2,3\n62,28,16\n48,41,93\n", "7,4\n.5,.1\n.2,.3\n.4,.6\n"}) {
    EXPECT_TRUE(FailsWith(ParseTable(text), absl::StatusCode::kInvalidArgument, "--no-header"))
        << text;
  }
  for (const char* text : {"0\n1\n2\n", "0\n0.5\n1\n", "1,2\n5,6\n", "1,2,3\n4,5,6\n7,8,9\n",
                           "0,1\n2,3\n", "0,1,2\n1,0,2\n", "5,2,9\n62,28,16\n48,41,93\n"}) {
    EXPECT_OK(ParseTable(text).status()) << text;
  }
}

TEST(Table, AFirstRowWithoutNumbersIsNeverDropped) {
  for (const char* text : {"x\n<LOD\n3\n4\n", "<LOD\n3\n4\n", "x\n€5\n3\n4\n", "€5\n3\n4\n",
                           "x,y\nTrue,False\n1,2\n", "x,y\n-,-\n1,2\n", "-,-\n1,2\n"}) {
    EXPECT_FALSE(ParseTable(text).ok()) << text;
  }
  EXPECT_FALSE(ParseTable("x\n<LOD\n3\n", {.header = true}).ok());
}

TEST(Table, FindsTheNamesAmongTitlesUnitsAndComments) {
  for (const char* text :
       {"Survey\nx,y\n1,2\n", "x,y\n(m),(s)\n1,2\n", "at,at\nx,y\n1,2\n", "# x,y\n# by hand\n1,2\n",
        "# my data\n# Columns: x y\n1 2\n", "\"x\" \"y\"\n\"1\" 1 2\n"}) {
    ASSERT_OK_AND_ASSIGN(const Array table, ParseTable(text));
    EXPECT_THAT(table.names, ElementsAre("x", "y")) << text;
  }
  EXPECT_THAT(ParseTable("# sample points\n1 2\n")->names, ElementsAre());
  EXPECT_THAT(ParseTable("# x y\n# m s\n1 2\n", {.comment_header = true})->names,
              ElementsAre("x", "y"));
}

TEST(Table, ACommentWithTheExpectedNamesIsTheHeader) {
  for (const char* text :
       {"# dec ra\n# made by the pipeline\n2 1\n", "# my data\n# dec ra\n# deg h\n2 1\n",
        "# Columns: dec ra\n2 1\n", "# dec ra\n2,1\n", "# dec ra\n2\t1\n", "# dec, ra\n2 1\n",
        "# test queries\n1 2\n"}) {
    EXPECT_TRUE(ReadsAs(text, Doubles(2, {1, 2}), {.expected_columns = {"ra", "dec"}}));
  }
}

TEST(Table, SaysWhatItLeftOut) {
  const std::pair<const char*, const char*> cases[] = {
      {"Survey\nx,y\n1,2\n", "from line 1, 'Survey'"},
      {",x\n0,1\n", "row labels"},
  };
  for (const auto& [text, note] : cases) {
    ASSERT_OK_AND_ASSIGN(const Array table, ParseTable(text));
    EXPECT_THAT(table.notes, ElementsAre(HasSubstr(note)));
  }
  EXPECT_THAT(ParseTable("1,5\n2,25\n")->notes, ElementsAre(HasSubstr("as two numbers")));
  EXPECT_THAT(ParseTable("1,5\n2,-25\n")->notes, ElementsAre());
  EXPECT_THAT(ParseTable("x,y\n1.234,2\n\n3,4\n,\n")->notes, ElementsAre());
}

TEST(Table, AHeaderAloneMayBeAnEmptyTable) {
  for (const char* text : {"x,y,z\n", "x y z", "# no stars yet\nx;y;z\n;;\n"}) {
    EXPECT_TRUE(ReadsAs(text, Doubles(3, {}), {.may_be_empty = true}));
  }
}

TEST(Table, PicksColumns) {
  const std::string text = "Rate,100\nname,X,y,z\n\"a, \"\"b\"\"\nc\",1,2,3\n5\" disk,4,5,6\n";
  EXPECT_TRUE(ReadsAs(text, Doubles(2, {3, 1, 6, 4}), {.columns = {"z", "x"}}));
  EXPECT_TRUE(ReadsAs(text, Doubles(3, {1, 2, 3, 4, 5, 6}), {.columns = {"2-"}}));
  EXPECT_TRUE(ReadsAs(text, Doubles(3, {3, 1, 2, 6, 4, 5}), {.columns = {"4", "2-3"}}));
  EXPECT_THAT(ParseTable(text, {.columns = {"3-"}})->names, ElementsAre("y", "z"));
  for (const char* column : {"w", "0", "5", "3-2", ""}) {
    EXPECT_TRUE(FailsWith(ParseTable(text, {.columns = {column}}),
                          absl::StatusCode::kInvalidArgument, "1 to 4 or a name: name, X, y, z"));
  }
  EXPECT_TRUE(ReadsAs("l,B,b\n1,2,3\n", Doubles(3, {1, 3, 2}), {.columns = {"L", "b", "B"}}));
  EXPECT_FALSE(ParseTable("x,x\n1,2\n", {.columns = {"x"}}).ok());
  EXPECT_FALSE(ParseTable("Ra,RA\n1,2\n", {.columns = {"ra"}}).ok());
}

TEST(Table, FlagsSettleTheHeaderAndGaps) {
  EXPECT_TRUE(ReadsAs("id,2019\n1,5\n", Doubles(1, {5}), {.columns = {"2019"}, .header = true}));
  EXPECT_TRUE(ReadsAs("a,1\n2,5\n", Doubles(1, {1, 5}), {.columns = {"2"}, .header = false}));
  EXPECT_TRUE(ReadsAs("2024\r\n\r\n1,2\r\n", Doubles(2, {1, 2}), {.skip = 2}));
  EXPECT_TRUE(ReadsAs("x,y\n1,\nNA,4\n", Doubles(2, {1, NAN, NAN, 4}), {.missing = "nan"}));
  EXPECT_TRUE(ReadsAs("name,y\na,\nb,4\n", Doubles(1, {0, 4}), {.columns = {"y"}, .missing = "0"}));
}

TEST(Table, LosesNoPrecision) {
  EXPECT_TRUE(
      ReadsAs("9007199254740993,-1.0\n", Tensor::Of<int64_t>({1, 2}, {(1LL << 53) + 1, -1})));
  EXPECT_TRUE(ReadsAs("9007199254740993.00\n", Tensor::Of<int64_t>({1, 1}, {(1LL << 53) + 1})));
  EXPECT_TRUE(ReadsAs("18446744073709551615\n", Tensor::Of<uint64_t>({1, 1}, {UINT64_MAX})));
  EXPECT_TRUE(ReadsAs("100000000000000000000,0.5\n", Doubles(2, {1e20, 0.5})));
  EXPECT_TRUE(FailsWith(ParseTable("9007199254740993,0.5\n"), absl::StatusCode::kOutOfRange,
                        "--dtype float64"));
  EXPECT_TRUE(
      ReadsAs("9007199254740993,0.5\n", Doubles(2, {0x1p53, 0.5}), {.dtype = DataType::kFloat64}));
  // Just above a tie, where rounding to float64 first would go down.
  EXPECT_TRUE(ReadsAs("1.00000005960464477539063,1e-60\n",
                      Tensor::Of<float>({1, 2}, {1 + 0x1p-23F, 0}), {.dtype = DataType::kFloat32}));
  for (const char* text : {"256", "-1", "1.5", "nan"}) {
    EXPECT_FALSE(ParseTable(text, {.dtype = DataType::kUint8}).ok()) << text;
  }
}

std::string TextOf(const Tensor& tensor) {
  return absl::StrJoin(
      EncodeTable(tensor, ',').value(), "",
      [](std::string* out, const Bytes& piece) { absl::StrAppend(out, piece.view()); });
}

TEST(Table, ReadsBackEveryBitThatItWrites) {
  Random random(1);
  for (const DataType type : kAllDataTypes) {
    const Tensor tensor = RandomBits(random, {type, {300, 3}});
    EXPECT_TRUE(ReadsAs(TextOf(tensor), tensor, {.dtype = type}));
  }
}

TEST(Table, ReadsBackAFirstRowThatIsLikeAHeader) {
  for (const Tensor& tensor :
       {Doubles(3, {0, 1, 2, 1, 0, 5}), Doubles(1, {0, 5, 7}), Doubles(2, {2019, 2020, 3, 4})}) {
    EXPECT_TRUE(ReadsAs(TextOf(tensor), tensor));
  }
  EXPECT_EQ(TextOf(Doubles(2, {0, 7, 1, 4})), "0,7\n1,4\n");
}

// A row takes the quick way only if line ends follow it, so each is read with and without them.
TEST(Table, PlainRowsReadAsAnyOtherDoes) {
  const std::vector<std::string> cells = {"1",          "-2.5",      "1e3",
                                          " 4",         "5 ",        "\"6\"",
                                          "\" 7\"",     "nan",       "9007199254740993",
                                          "1e999",      "+8",        "",
                                          "\t",         "x",         "# ",
                                          "#",          "\"a,b c\"", "\"\"",
                                          "\"a\"\"b\"", "a\"b",      "\"9\"x",
                                          "1,234",      "1,5",       "\r"};
  const std::string line_ends(40, '\n');
  Random random(3);
  int read = 0;
  for (int round = 0; round < 20'000; ++round) {
    const std::string delimiter(1, ",;\t| "[round % 5]);
    const auto cell = [&] { return cells[random() % (random() % 2 == 0 ? 6 : cells.size())]; };
    const std::string text = absl::StrJoin({"0", "0", "0\n"}, delimiter) +
                             absl::StrJoin({cell(), cell(), cell()}, delimiter);
    const TableOptions options{.columns = {round % 2 == 0 ? "2" : "1-"},
                               .delimiter = delimiter[0],
                               .decimal_mark = round % 3 == 0 ? ',' : '.',
                               .header = false};
    const absl::StatusOr<Array> expected = ParseTable(text, options);
    read += expected.ok();
    if (expected.ok()) {
      ASSERT_TRUE(ReadsAs(text + line_ends, expected->tensor, options));
    } else {
      ASSERT_EQ(ParseTable(text + line_ends, options).status().code(), expected.status().code())
          << text;
    }
  }
  EXPECT_GT(read, 5000);
}

TEST(Table, ThreadsKeepRowsInOrderAndCountLines) {
  Random random(2);
  const Tensor tensor = RandomNormal(random, {DataType::kFloat64, {100'000, 3}});
  std::string text = TextOf(tensor);
  text.insert(text.find('\n'), "\n\n\n");
  ASSERT_OK_AND_ASSIGN(const Array table, ParseTable(text));
  EXPECT_TRUE(SameTensor(table.tensor, tensor));
  EXPECT_TRUE(FailsWith(ParseTable(text + "1,2\n"), absl::StatusCode::kInvalidArgument,
                        "line 100004 has 2 columns"));
}

TEST(Table, ThreadsDoNotTakeQuotedLinesForRows) {
  std::string text = "1,\"";
  while (text.size() < 3 * kMiB) text += "9,a line of a long remark\n";
  EXPECT_TRUE(ReadsAs(text + "\"\n2,b\n", Doubles(1, {1, 2}), {.columns = {"1"}}));
}

TEST(Table, ThreadsKeepLabelsWithTheirRows) {
  constexpr int64_t kRows = 100'000;
  std::string remark;
  while (remark.size() < 3 * kMiB) remark += "9,a line of a long remark\n";
  // The long remark spans the place where the text would be cut.
  for (const std::string& middle : {std::string("short"), remark}) {
    const auto note_of = [&](int64_t row) {
      return row == kRows / 2 ? middle : absl::StrCat("note ", row);
    };
    std::string text = "x,note\n";
    for (int64_t row = 0; row < kRows; ++row) {
      absl::StrAppend(&text, row, ",\"", note_of(row), row % 1000 == 0 ? "\"\n\n" : "\"\n");
    }
    ASSERT_OK_AND_ASSIGN(
        const TableLabels labels,
        ParseLabels(text, {.attributes = {{"note"}}, .has_points = true}, {.columns = {"x"}}));
    ASSERT_EQ(labels.rows, kRows);
    for (int64_t row = 0; row < kRows; ++row) {
      ASSERT_EQ(labels.attributes.at("note").StringAt(row), note_of(row));
    }
  }
}

TEST(Table, TakesTheExpectedColumnsIfAllAreThere) {
  ASSERT_OK_AND_ASSIGN(const Array table,
                       ParseTable("name,Y,x\nVega,2,1\n", {.expected_columns = {"x", "y"}}));
  EXPECT_TRUE(SameTensor(table.tensor, Doubles(2, {1, 2})));
  EXPECT_THAT(table.names, ElementsAre("x", "y"));
  const std::string text = "z,y,x\n3,2,1\n";
  EXPECT_TRUE(ReadsAs(text, Doubles(3, {3, 2, 1}), {.expected_columns = {"x", "w"}}));
  EXPECT_TRUE(
      ReadsAs(text, Doubles(2, {3, 2}), {.columns = {"1-2"}, .expected_columns = {"x", "y"}}));
}

}  // namespace
}  // namespace clserve::cli
