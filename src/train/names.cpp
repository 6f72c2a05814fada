#include "regrad/training.hpp"

namespace regrad::detail {

const std::vector<Named<decltype(Loss::Term::options)>>& named_losses() {
  static const std::vector<Named<decltype(Loss::Term::options)>> table = {
      {"mean", "", {}},
      {"CrossEntropy", "cross_entropy", CrossEntropyOptions{}},
      {"MSE", "mse", MSEOptions{}},
      {"L1", "l1", L1Options{}},
      {"Huber", "huber", HuberOptions{}},
      {"NLL", "nll", NLLOptions{}},
      {"BCEWithLogits", "bce_with_logits", BCEWithLogitsOptions{}},
      {"KLDiv", "kl_div", KLDivOptions{}},
      {"CTC", "ctc", CTCOptions{}},
      {"Contrastive", "contrastive", ContrastiveOptions{}}};
  return table;
}

const std::vector<Named<Optimizer>>& named_optimizers() {
  static const std::vector<Named<Optimizer>> table = {
      {"AdamW", "adamw", AdamW{}},       {"SGD", "sgd", SGD{}},
      {"Adam", "adam", Adam{}},          {"Adamax", "adamax", Adamax{}},
      {"Adagrad", "adagrad", Adagrad{}}, {"Adadelta", "adadelta", Adadelta{}},
      {"RMSprop", "rmsprop", RMSprop{}}, {"Muon", "muon", Muon{}},
      {"LAMB", "lamb", LAMB{}},          {"SparseAdam", "sparse_adam", SparseAdam{}},
      {"LBFGS", "lbfgs", LBFGS{}}};
  return table;
}

}  // namespace regrad::detail
