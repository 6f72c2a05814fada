/* Regrad's C99 interface. Programs that are compiled against it run with later releases.
 *
 * - A function that can fail returns an error, or NULL for success. On failure its result is NULL.
 * - The caller frees each error and result with the `_free` function of its type. Those take NULL.
 * - A call borrows its arguments until it returns. A session does not need its model afterwards.
 * - Any thread may use any handle. Calls on one training session take turns.
 */
#ifndef REGRAD_REGRAD_H
#define REGRAD_REGRAD_H

#include <stddef.h>
#include <stdint.h>

#include "regrad/dlpack.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct regrad_error regrad_error;
typedef struct regrad_tensors regrad_tensors;
typedef struct regrad_model regrad_model;
typedef struct regrad_inference regrad_inference;
typedef struct regrad_generator regrad_generator;
typedef struct regrad_training regrad_training;

/** A keyword argument, as text: {"threads", "4"}. A name is repeated for each item of a list, and a
 * truth is "true" or "false". An unknown name is an error. */
typedef struct regrad_option {
  const char* name;
  const char* value;
} regrad_option;

/** An array of these is a feed. */
typedef struct regrad_named_tensor {
  const char* name;
  const DLTensor* tensor;
} regrad_named_tensor;

/** "major.minor.patch". */
const char* regrad_version(void);
/** For the bytes and text that the library hands out. */
void regrad_free(void* memory);

/** It names the file, node, input or option at fault, and lasts as long as the error. */
const char* regrad_error_message(const regrad_error* error);
void regrad_error_free(regrad_error* error);

/* Results. They are dense and in the CPU's memory, and last unchanged until they are freed. What
 * DLPack cannot describe (strings, sequences, elements under 8 bits) has a NULL `tensor`. */

size_t regrad_tensors_count(const regrad_tensors* tensors);
/** The array of them, which can be passed on as a feed. */
const regrad_named_tensor* regrad_tensors_items(const regrad_tensors* tensors);
/** NULL where there is none of that name. */
const DLTensor* regrad_tensors_find(const regrad_tensors* tensors, const char* name);
/** Element `index` of a tensor of strings, in UTF-8; NULL past the last, or for any other name. */
const char* regrad_tensors_string(const regrad_tensors* tensors, const char* name, size_t index);
void regrad_tensors_free(regrad_tensors* tensors);

/* Models. They never change. */

regrad_error* regrad_load(const char* path, regrad_model** model);
regrad_error* regrad_load_bytes(const void* bytes, size_t size, regrad_model** model);
void regrad_model_free(regrad_model* model);

/** Types and shapes in the file's order, with no data. A dynamic size, and the `ndim` of an unknown
 * rank, are -1. */
regrad_error* regrad_model_inputs(const regrad_model* model, regrad_tensors** inputs);
regrad_error* regrad_model_outputs(const regrad_model* model, regrad_tensors** outputs);
/** Copies of the initializers that training would update. */
regrad_error* regrad_model_weights(const regrad_model* model, regrad_tensors** weights);

/** The model with a fresh last layer of `classes` results. Options: "output" and "seed". */
regrad_error* regrad_model_with_head(const regrad_model* model, int64_t classes,
                                     const regrad_option* options, size_t option_count,
                                     regrad_model** headed);

/** Writes standard ONNX. */
regrad_error* regrad_model_save(const regrad_model* model, const char* path);
/** Free the bytes with `regrad_free`. */
regrad_error* regrad_model_to_bytes(const regrad_model* model, void** bytes, size_t* size);

/** A model with one more output, "x.grad", for each x of `wrt`: the gradient of the sum of `of`.
 *
 * Options: "kind" ("grad", "vjp", "jvp", "hvp", "jacobian" or "hessian"); "name", once for each of
 * `wrt`, in place of "x.grad"; and "batch_axis". */
regrad_error* regrad_grad(const regrad_model* model, const char* of, const char* const* wrt,
                          size_t wrt_count, const regrad_option* options, size_t option_count,
                          regrad_model** derivative);

/* Running. */

/** Options: "threads", "device", "anchors", "patterns" (a level), "patterns.enable" and
 * "patterns.disable". */
regrad_error* regrad_inference_create(const regrad_model* model, const regrad_option* options,
                                      size_t option_count, regrad_inference** session);
void regrad_inference_free(regrad_inference* session);

/** The outputs and the anchors. */
regrad_error* regrad_inference_run(regrad_inference* session, const regrad_named_tensor* feed,
                                   size_t feed_count, regrad_tensors** results);
/** The named outputs or anchors. Only what they need is computed, or must be fed. */
regrad_error* regrad_inference_run_named(regrad_inference* session, const char* const* names,
                                         size_t name_count, const regrad_named_tensor* feed,
                                         size_t feed_count, regrad_tensors** results);
/** Copies the named outputs or anchors into `buffers`, which must be dense and have their types and
 * shapes. A call that fails writes to none. After a thread's first call with given shapes, it
 * allocates nothing. */
regrad_error* regrad_inference_run_into(regrad_inference* session, const regrad_named_tensor* feed,
                                        size_t feed_count, const regrad_named_tensor* buffers,
                                        size_t buffer_count);
/** Replaces floating initializers. Only the first call that names one has the model planned again.
 */
regrad_error* regrad_inference_set_weights(regrad_inference* session,
                                           const regrad_named_tensor* weights, size_t count);
/** The warnings since the last call, one a line, or NULL. Free them with `regrad_free`. */
regrad_error* regrad_inference_take_warnings(regrad_inference* session, char** warnings);

/* Generating tokens. */

/** `source` is a file, or a folder as ONNX Runtime GenAI or Optimum lay it out.
 *
 * Options: "threads", "device", "context", "chunk", "cache" and "start_token". */
regrad_error* regrad_generator_open(const char* source, const regrad_option* options,
                                    size_t option_count, regrad_generator** generator);
/** The same from models. `encoder` may be NULL. */
regrad_error* regrad_generator_create(const regrad_model* decoder, const regrad_model* encoder,
                                      const regrad_option* options, size_t option_count,
                                      regrad_generator** generator);
void regrad_generator_free(regrad_generator* generator);

/** Called with each new token. Returning 0 ends the reply there. */
typedef int (*regrad_token_callback)(int64_t token, void* context);

/** `reply` has the new tokens, as the int64 vector "tokens". It and `callback` may be NULL.
 *
 * Options: "max_tokens", "temperature", "top_p", "top_k", "seed", "repetition_penalty" and "stop".
 * To stop at no token, give "stop" as -1. */
regrad_error* regrad_generate(regrad_generator* generator, const int64_t* prompt, size_t count,
                              const regrad_option* options, size_t option_count,
                              regrad_token_callback callback, void* context,
                              regrad_tensors** reply);
/** As `regrad_inference_take_warnings`. */
regrad_error* regrad_generator_take_warnings(regrad_generator* generator, char** warnings);

/* Whole data sets. These functions take arrays that hold all rows, or with none of those, the paths
 * of the option "data". They read them as the model's data was read in training, unless these
 * options say otherwise: "target", "sample_weight", "classes", "scale", "ignore_index", "columns",
 * "ignore", "separator", "decimal", "header", "encoding", "size" (twice: height and width),
 * "resize", "mean", "std", "crop", "flip" and "split". */

/** Each output over all rows, and "label" where there are classes. `warnings` may be NULL, and is
 * as in `regrad_inference_take_warnings`.
 *
 * Options: "batch_size", "keep", "top", "prediction", "threads" and "device". */
regrad_error* regrad_predict(const regrad_model* model, const regrad_named_tensor* rows,
                             size_t array_count, const regrad_option* options, size_t option_count,
                             regrad_tensors** predictions, char** warnings);
/** A float64 scalar for each metric.
 *
 * Options: "metrics", "plot", "batch_size", "loss", "prediction", "threads" and "device". */
regrad_error* regrad_evaluate(const regrad_model* model, const regrad_named_tensor* rows,
                              size_t array_count, const regrad_option* options, size_t option_count,
                              regrad_tensors** metrics, char** warnings);

/* Training. */

/** This process's number among those that mpirun or srun has started, and their count. Under a
 * launcher the first call starts MPI, and waits for the others. Without one they give 0 and 1. */
regrad_error* regrad_rank(int* rank);
regrad_error* regrad_world_size(int* world_size);

/** Options: those of an inference session, and these, which mean what they do in C++.
 *
 *   "loss"       "CrossEntropy", "MSE" and so on, or "mean". Each adds a term, which the options
 *                after it describe: "loss.tensor", "loss.factor", and its own, as "loss.target".
 *   "optimizer"  "AdamW", "SGD" and so on, with its own options, as "optimizer.lr".
 *   "lora.rank", "lora.alpha", "lora.targets", "lora.dropout"
 *   "train", "freeze", "batch_norm", "accumulate", "clip_norm", "precision", "memory_limit", "seed"
 *   "dropout", "distributed", "shard_optimizer", "sync_batch_norm", "optimizer_precision"
 */
regrad_error* regrad_training_create(const regrad_model* model, const regrad_option* options,
                                     size_t option_count, regrad_training** session);
void regrad_training_free(regrad_training* session);

/** Trains on one batch. A step that fails changes nothing. `loss` is from before the update, and
 * `results` holds it and the anchors. Either may be NULL. Without `results`, it allocates nothing
 * after a thread's first call with given shapes. */
regrad_error* regrad_training_step(regrad_training* session, const regrad_named_tensor* feed,
                                   size_t feed_count, double* loss, regrad_tensors** results);
/** The loss's gradient for each trained weight. Changes nothing. */
regrad_error* regrad_training_gradients(regrad_training* session, const regrad_named_tensor* feed,
                                        size_t feed_count, regrad_tensors** gradients);
/** The same with the loss, from one pass. `loss` may be NULL. */
regrad_error* regrad_training_value_and_gradients(regrad_training* session,
                                                  const regrad_named_tensor* feed,
                                                  size_t feed_count, double* loss,
                                                  regrad_tensors** gradients);
/** The same into `buffers`, which are named as some or all of the weights. It is otherwise as
 * `regrad_inference_run_into`. */
regrad_error* regrad_training_gradients_into(regrad_training* session,
                                             const regrad_named_tensor* feed, size_t feed_count,
                                             double* loss, const regrad_named_tensor* buffers,
                                             size_t buffer_count);
regrad_error* regrad_training_apply_gradients(regrad_training* session,
                                              const regrad_named_tensor* gradients, size_t count);
/** The model's outputs in inference mode, with the current weights. */
regrad_error* regrad_training_run(regrad_training* session, const regrad_named_tensor* feed,
                                  size_t feed_count, regrad_tensors** outputs);

/** Later releases may add members at the end. */
typedef struct regrad_progress {
  int64_t epoch; /**< counted from 1 */
  int64_t epochs;
  int64_t batch; /**< batches done in this epoch */
  int64_t batches;
  double loss; /**< the mean over this epoch so far */
} regrad_progress;
/** Called after each step and each epoch. Returning 0 ends `fit`, with the steps so far kept. */
typedef int (*regrad_callback)(const regrad_progress* progress, void* context);

/** Trains on a whole data set. `history` has a float64 vector for each metric, with a value an
 * epoch. It and `callback` may be NULL.
 *
 * Options: "validation" (a path, or a share such as 0.2), "epochs", "batch_size", "shuffle",
 * "metrics", "monitor", "patience", "checkpoint", "checkpoint_every", "resume", "log", "log_every"
 * and "plot". */
regrad_error* regrad_training_fit(regrad_training* session, const regrad_named_tensor* rows,
                                  size_t array_count, const regrad_option* options,
                                  size_t option_count, regrad_callback callback, void* context,
                                  regrad_tensors** history);
/** As `regrad_evaluate`, with the current weights. Options: "metrics", "plot" and "batch_size". */
regrad_error* regrad_training_evaluate(regrad_training* session, const regrad_named_tensor* rows,
                                       size_t array_count, const regrad_option* options,
                                       size_t option_count, regrad_tensors** metrics);

/** The rate of the next update. */
regrad_error* regrad_training_lr(const regrad_training* session, double* lr);
regrad_error* regrad_training_set_lr(regrad_training* session, double lr);
/** Copies of the trained weights. */
regrad_error* regrad_training_weights(const regrad_training* session, regrad_tensors** weights);
/** Replaces some or all of them. A call that fails changes none. */
regrad_error* regrad_training_set_weights(regrad_training* session,
                                          const regrad_named_tensor* weights, size_t count);
/** Copies of the trained weights and the running statistics, and the way to set all of them. */
regrad_error* regrad_training_state(const regrad_training* session, regrad_tensors** state);
regrad_error* regrad_training_load_state(regrad_training* session, const regrad_named_tensor* state,
                                         size_t count);

/** The model as it came, with the current weights, ready for inference. */
regrad_error* regrad_training_model(const regrad_training* session, regrad_model** model);
regrad_error* regrad_training_save(const regrad_training* session, const char* path);
/** All that training needs to go on to the same bits, in a session made with the same options. */
regrad_error* regrad_training_save_checkpoint(const regrad_training* session, const char* path);
regrad_error* regrad_training_load_checkpoint(regrad_training* session, const char* path);
regrad_error* regrad_training_save_adapter(const regrad_training* session, const char* path);
regrad_error* regrad_training_load_adapter(regrad_training* session, const char* path);
/** As `regrad_inference_take_warnings`. */
regrad_error* regrad_training_take_warnings(regrad_training* session, char** warnings);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
