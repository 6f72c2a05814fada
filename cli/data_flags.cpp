#include "flags.hpp"
#include "losses_and_optimizers.hpp"

namespace regrad::cli {
namespace {

void addCharacter(CLI::App& command, const std::string& flag, std::optional<char>& character,
                  const std::string& help) {
  const auto take = [&character, flag](const std::string& text) {
    const bool is_tab = text == "tab" || text == "\\t";
    if (!is_tab && text.size() != 1)
      throw WrongCall(flag + ": expected one character, not '" + text + "'");
    character = is_tab ? '\t' : text[0];
  };
  command.add_option_function<std::string>(flag, take, help)->type_name("CHAR");
}

void addImageFlags(CLI::App& command, ImageOptions& images) {
  command.option_defaults()->group("Images");
  const auto takeSize = [&images](const std::string& text) {
    const size_t by = text.find_first_of("x,");
    auto& [height, width] = images.size.emplace();
    if (!CLI::detail::lexical_cast(text.substr(0, by), height) ||
        !CLI::detail::lexical_cast(text.substr(by + 1), width) || height < 1 || width < 1) {
      throw WrongCall("--image-size: expected a size such as 224 or 240x320, not '" + text + "'");
    }
  };
  command.add_option_function<std::string>("--image-size", takeSize, "By default the model's")
      ->type_name("H[xW]");
  command.add_option("--resize", images.resize, "Scale the shorter side to this; take the centre")
      ->check(atLeast(1));
  CLI::Option* mean =
      addList(command, "--mean", "R,G,B", images.mean, "Subtracted from pixel / 255");
  CLI::Option* spread = addList(command, "--std", "R,G,B", images.std, "Divides what is left");
  const auto imagenet = [&images] {
    images.mean = {0.485, 0.456, 0.406};
    images.std = {0.229, 0.224, 0.225};
  };
  command.add_flag_callback("--imagenet", imagenet, "ImageNet's mean and std")
      ->excludes(mean, spread);
  command.add_option("--split", images.split, "Of a folder, such as train or test")
      ->type_name("NAME");
}

void addPrediction(CLI::App& command, DataCall& call) {
  command.add_option("--prediction", call.prediction, "The tensor that the model predicts")
      ->type_name("NAME");
}

}  // namespace

void addTargetFlags(CLI::App& command, DataCall& call) {
  addRepeated(command, "--target", "NAME", call.reading.target, "The array or column to predict");
  command.add_option("--sample-weight", call.reading.sample_weight, "The one that weighs the rows")
      ->type_name("NAME");
}

void addLossFlags(CLI::App& command, DataCall& call) {
  command.add_option("--loss", call.loss,
                     lossNames() + " or an output; by default, what suits the target");
  addPrediction(command, call);
  command.add_option("--ignore-index", call.reading.ignore_index,
                     "A label to leave out, as 255 in masks");
  addList(command, "--metrics", "A,B,...", call.metrics,
          "f1, precision, recall, auc, iou, perplexity, mae, rmse, r2");
}

void addReadingFlags(CLI::App& command, DatasetOptions& options) {
  TableOptions& table = options.table;
  addList(command, "--labels", "A,B,...", options.classes,
          "The label of each class; by default the model's, or sorted");
  addList(command, "--columns", "A,B,...", table.columns, "The columns that feed the model");
  addList(command, "--ignore", "A,B,...", table.ignore, "Columns to leave out");
  addCharacter(command, "--separator", table.separator, "Between cells; 'tab' for a tab");
  addCharacter(command, "--decimal", table.decimal, "The decimal mark");
  command.add_option("--encoding", table.encoding, "Of a table that is not UTF-8: cp1252")
      ->type_name("NAME");
  command.add_flag_function(
      "--header,!--no-header", [&table](int64_t count) { table.header = count > 0; },
      "Whether a table's first line names its columns");
  command.option_defaults()->group("Text");
  command
      .add_option("--max-length", options.text.max_length,
                  "The most tokens of a row; by default the model's, to 2048")
      ->check(atLeast(1));
  command.add_flag("--raw", options.text.raw,
                   "No chat template; the text may spell special tokens");
  addImageFlags(command, options.images);
}

void addPredict(Program& app, PredictCall& call) {
  CLI::App& command = addCommand(app, "predict", "Predict each row or image of some data", call);
  command.add_option("DATA", call.files, std::string(kDataFormats) + "; or images")
      ->required()
      ->type_name("");
  addFile(command, "-o,--output", call.output,
          "A .csv, .tsv, .jsonl, .npy or .npz file, or a folder/ for masks");
  addList(command, "--keep", "COLUMN", call.reading.keep, "Of the data, to write too");
  command.add_option("--top", call.top, "The likeliest classes to give")->check(atLeast(1));
  addPrediction(command, call);
  command.add_option("--max-tokens", call.max_tokens, "Of each completion")
      ->check(atLeast(1))
      ->capture_default_str();
  command.add_option("--batch-size", call.batch_size)->check(atLeast(1))->capture_default_str();
  addSessionFlags(command, call);
  command.option_defaults()->group("Data, by default as in training");
  addReadingFlags(command, call.reading);
  command.footer(R"(Examples:
  regrad predict tuned.onnx new.csv --keep id -o labels.csv
  regrad predict tuned.onnx photo.jpg --top 3
  regrad predict segmenter.onnx photos -o masks/)");
}

void addEvaluate(Program& app, EvaluateCall& call) {
  CLI::App& command = addCommand(app, "evaluate", "Measure a model on labelled data", call);
  addRepeated(command, "--data", "[NAME=]PATH", call.files, kDataFormats)->required();
  addLossFlags(command, call);
  addFile(command, "--plot", call.plot, "The confusion matrix, as SVG");
  command.add_option("--batch-size", call.batch_size)->check(atLeast(1));
  addSessionFlags(command, call);
  command.option_defaults()->group("Data, by default as in training");
  addTargetFlags(command, call);
  addReadingFlags(command, call.reading);
  command.footer(
      "Example:\n  regrad evaluate tuned.onnx --data test.csv --metrics f1,auc --plot "
      "confusion.svg");
}

}  // namespace regrad::cli
