// Every option: its name, help, default, range and field. Rows of one group are adjacent, in the order of --help.
// A new option needs a field in options.h, a row here and a line in docs/options.md.
#include "options/table.h"

#include "base/numbers.h"

#include <string.h>

enum {
    PLAN = 1 << OW_PLAN,
    EVAL = 1 << OW_EVAL,
    INSPECT = 1 << OW_INSPECT,
    GENERATE = 1 << OW_GENERATE,
    DOCTOR = 1 << OW_DOCTOR,
    EXPORT = 1 << OW_EXPORT,
    COMPARE = 1 << OW_COMPARE,
    TRAINING = 1 << OW_TRAIN | PLAN,
    BATCHING = TRAINING | EVAL,
    READING = BATCHING | INSPECT,           // these read records
    PARSING = READING | GENERATE,           // and this one reads prompts
    RUNNING = BATCHING | GENERATE,          // these run the model
    MODELLING = READING | RUNNING | EXPORT, // these need a model
};

#define FIELD(kind, field) kind, offsetof(ow_options, field)
#define TEXT(field) FIELD(OW_OPTION_TEXT, field)
#define LIST(field) FIELD(OW_OPTION_LIST, field)
#define FLAG(field) FIELD(OW_OPTION_FLAG, field)
#define CHOICE(field) FIELD(OW_OPTION_CHOICE, field)
#define SIZE(field) FIELD(OW_OPTION_SIZE, field)
#define INTEGER(field, least, most) FIELD(OW_OPTION_INTEGER, field), least, most
#define REAL(field, least, most) FIELD(OW_OPTION_REAL, field), least, most
#define PATH .is_path = true
#define FREE .free_to_change = true
#define FOR_TEXT .only = OW_TEXT
#define FOR_IMAGES .only = OW_IMAGES
#define FOR_VISION .only = OW_IMAGES_IN_TEXT
#define MILLION 1000000
#define BILLION 1000000000

static const char basics[] = "Input and output", records[] = "Records", updates[] = "Updates", learning[] = "Learning",
                  lora[] = "LoRA", watching[] = "Checkpoints and held-out loss", sampling[] = "Sampling",
                  rewards[] = "Scores and GRPO", images[] = "Images", memory[] = "Memory", compute[] = "Compute";

// clang-format off
const ow_option ow_option_table[] = {
    {{"model", "M", "a model's or a pipeline's folder, a GGUF file, or a hub name: owner/name or owner/name@revision "
                    "(default: the one that --adapter was trained on)", basics},
     MODELLING, TEXT(model_name), PATH},
    {{"revision", "NAME", "the branch, tag or commit of a model on the hub", basics},
     MODELLING, TEXT(revision), FREE},
    {{"data", "FILE", "the records: a file, a folder, or a data set on the hub; or a folder of images", basics, .repeats = true},
     PARSING, LIST(data_list), PATH},
    {{"run", "DIR", "the output folder of a run, or the folder above several", basics, .repeats = true},
     COMPARE, LIST(runs), PATH},
    {{"output", "DIR", "the folder for the result; for a GGUF export, an image, eval's answers or compare's page, the file", basics},
     BATCHING | EXPORT | GENERATE | COMPARE, TEXT(output), PATH},
    {{"overwrite", NULL, "replace an earlier result in the same place", basics},
     BATCHING | EXPORT | GENERATE | COMPARE, FLAG(overwrite), FREE},
    {{"adapter", "DIR", "a LoRA adapter to use or to start from, with its own ranks, alphas and targets", basics},
     RUNNING | EXPORT | INSPECT, TEXT(adapter), PATH},
    {{"config", "FILE", "take options from a file, such as a run's run.yaml, or TRL's, axolotl's, LLaMA-Factory's, OneTrainer's "
                        "or musubi-tuner's; flags win", basics},
     TRAINING, TEXT(config), PATH},
    {{"skip-unsupported", NULL, "go on without the keys of another trainer's --config that cannot be honoured", basics},
     TRAINING, FLAG(skip_unsupported), FREE},
    {{"format", "safetensors|gguf|gguf-lora|peft", "a merged model as a folder or as one file, or the adapter alone "
                                                   "for llama.cpp or for PEFT", basics, "safetensors"},
     EXPORT, CHOICE(format)},
    {{"type", "NAME", "how the weights are written, such as f16 or q8_0 (default: the model's own, or wider if that "
                      "would lose the training; f16 in a GGUF file; bf16 for an image LoRA)", basics},
     TRAINING | EXPORT, TEXT(type), FREE, .in_first_image_runs = "f32"},
    {{"prompt", "TEXT", "what the model is to answer or continue (default: chat, a turn for each line of stdin)",
      basics},
     GENERATE, TEXT(prompt)},
    {{"image", "FILE", "an image to show the model, before the prompt or at its <image>", basics, .repeats = true},
     GENERATE, LIST(image_list), PATH, FOR_VISION},
    {{"json", NULL, "print the result as JSON", basics},
     PLAN | EVAL | INSPECT | GENERATE | DOCTOR | COMPARE, FLAG(json)},

    {{"chat-template", "FILE", "a Jinja template to use in place of the model's; or chatml, for a base model", records},
     MODELLING, TEXT(chat_template), PATH, FOR_TEXT},
    {{"template-arg", "NAME=VALUE", "a variable of the template, as in enable_thinking=false",
      records, .repeats = true},
     MODELLING, LIST(template_arg_list), FOR_TEXT},
    {{"system", "TEXT", "the system message of a conversation that has none", records},
     MODELLING, TEXT(system), .may_be_empty = true, FOR_TEXT},
    {{"raw", NULL, "use plain prompts as they are, without the chat template", records},
     MODELLING, FLAG(raw), FOR_TEXT},
    {{"encoding", "NAME", "of text files, by iconv's name, such as cp1252 or UTF-16 (default: UTF-8)", records},
     PARSING, TEXT(encoding), FREE},
    {{"data-format", "json|csv|text", "of a pipe, or of a file whose extension says nothing; text also reads a folder as source code and documents", records, "json"},
     PARSING, CHOICE(data_format), FREE, FOR_TEXT},
    {{"columns", "MAP", "which columns hold what, as in prompt=question,completion=answer", records},
     PARSING, TEXT(columns), FOR_TEXT},
    {{"prompt-format", "TEXT", "build the prompt from columns, as in 'Ticket: {subject}\\n{body}'", records},
     PARSING, TEXT(prompt_format), .may_be_empty = true, FOR_TEXT},
    {{"completion-format", "TEXT", "build the answer from columns, in the same way", records},
     PARSING, TEXT(completion_format), .may_be_empty = true, FOR_TEXT},
    {{"sheet", "NAME", "the sheet of an .xlsx file (default: the one that has records)", records},
     PARSING, TEXT(sheet), FREE, FOR_TEXT},
    {{"train-on", "assistant|all", "which tokens of a conversation are targets", records, "assistant"},
     READING, CHOICE(train_on), FOR_TEXT},
    {{"max-length", "N", "tokens in a record: longer text is split, anything else is cut; or in a chat "
                         "(default: the model's limit; 4096 for plain text and for a chat)", records},
     READING | GENERATE, INTEGER(max_length, 2, BILLION), FOR_TEXT},
    {{"max-pixels", "N", "of an image in a record, with all its tiles; a larger one is scaled down (default: the model's limit)", records},
     PARSING, INTEGER(max_pixels, 1, BILLION), FOR_TEXT},

    {{"epochs", "N", "passes over the data", updates, "1"},
     TRAINING, INTEGER(epochs, 1, MILLION), FREE},
    {{"steps", "N", "updates to make; wins over --epochs, and goes on into further epochs", updates},
     TRAINING, INTEGER(steps, 1, BILLION), FREE},
    {{"mix", "SHARES", "each --data's share of an epoch's records, as in 3,1 (default: every record once)", updates},
     TRAINING, TEXT(mix), FOR_TEXT},
    {{"batch-size", "N", "records in an update, with automatic gradient accumulation; or those that are answered "
                         "together, which are 32 unless told", updates, "8"},
     RUNNING, INTEGER(batch_size, 1, BILLION)},
    {{"batch-tokens", "N", "instead, an update is as many records as fit N tokens", updates},
     BATCHING, INTEGER(batch_tokens, 1, BILLION)},
    {{"pack-tokens", "N", "tokens computed together; never changes which records form an update", updates, "4096"},
     RUNNING, INTEGER(pack_tokens, 1, BILLION)},
    {{"no-shuffle", NULL, "take the records in the file's order", updates},
     TRAINING, FLAG(no_shuffle)},

    {{"method", "lora|full", "train an adapter, or every weight", learning, "lora"},
     TRAINING, CHOICE(method)},
    {{"objective", "sft|dpo|orpo|grpo", "learn from examples, from chosen and rejected answers (dpo, orpo), or from rewards",
      learning, "sft"},
     READING, CHOICE(objective), FOR_TEXT},
    {{"beta", "X", "DPO's and GRPO's pull towards the starting model; ORPO's weight of the preference "
                   "(default: 0.1, and 0 for GRPO)", learning},
     BATCHING, REAL(beta, 0, MILLION), .negative_if_absent = true, FOR_TEXT},
    {{"optimizer", "adamw|sgd", "as in torch.optim", learning, "adamw"},
     TRAINING, CHOICE(optimizer)},
    {{"lr", "X", "the peak learning rate (default: 5e-4 for LoRA, 2e-5 for full; 2e-5 and 2e-6 unless --objective is sft; 1e-4 for images)", learning},
     TRAINING, REAL(lr, 0, MILLION), .negative_if_absent = true},
    {{"schedule", "constant|linear|cosine", "how the rate falls after the warm-up", learning, "cosine"},
     TRAINING, CHOICE(schedule)},
    {{"warmup", "N", "updates over which the rate rises from 0, or below 1 their share (default: 3% of them)", learning},
     TRAINING, REAL(warmup, 0, BILLION), .negative_if_absent = true},
    {{"weight-decay", "X", "decay of matrices; vectors never decay", learning, "0"},
     TRAINING, REAL(weight_decay, 0, MILLION)},
    {{"max-grad-norm", "X", "clip the gradient to this norm; 0 is off", learning, "1"},
     TRAINING, REAL(max_grad_norm, 0, INT64_MAX)},

    {{"rank", "N", "the rank of each adapter", lora, "16"},
     TRAINING, INTEGER(rank, 1, 4096)},
    {{"alpha", "X", "an adapter's output is scaled by alpha / rank; for images it is the rank unless told", lora, "32"},
     TRAINING, REAL(alpha, 0, MILLION), .above_minimum = true},
    {{"targets", "LIST", "the layers to adapt, as in q_proj,v_proj or all-linear,experts; for images also parts of names, as in attn,img_mlp (default: all-linear)", lora},
     TRAINING, TEXT(targets)},
    {{"expert-rank", "N", "the rank of each expert's adapter (default: --rank over the experts that a token chooses)", lora},
     TRAINING, INTEGER(expert_rank, 1, 4096), FOR_TEXT},
    {{"dropout", "P", "the share of an adapter's inputs that is dropped", lora, "0"},
     TRAINING, REAL(dropout, 0, 1), .below_most = true},
    {{"train-embeddings", NULL, "also train the embedding and the head, as new or unused tokens need", lora},
     TRAINING, FLAG(train_embeddings), FOR_TEXT},

    {{"save-every", "N", "write a checkpoint after every N updates (default: about every 10 minutes)", watching},
     TRAINING, INTEGER(save_every, 1, BILLION), FREE},
    {{"resume", NULL, "go on from the newest checkpoint in the output folder, or start afresh if it has none; "
                      "options that are not given keep the run's values", watching},
     TRAINING, FLAG(resume), FREE},
    {{"eval-data", "FILE", "records on which the held-out loss is measured", watching},
     TRAINING, TEXT(eval_data), PATH},
    {{"eval-split", "X", "instead, hold out this share of --data, or a number of records", watching},
     TRAINING, REAL(eval_split, 0, BILLION), .above_minimum = true},
    {{"save-held-out", "FILE", "write the rows that --eval-split holds out, as JSON lines", watching},
     TRAINING, TEXT(save_held_out), PATH, FOR_TEXT},
    {{"eval-every", "N", "measure the held-out loss after every N updates (default: up to 10 times in the run)",
      watching},
     TRAINING, INTEGER(eval_every, 1, BILLION), FREE},
    {{"patience", "N", "stop after N held-out measurements without a new best", watching},
     TRAINING, INTEGER(patience, 1, BILLION), FREE},
    {{"keep-every", "N", "keep the weights in snapshots/ after every N updates (default: none for text, 250 for images)",
      watching},
     TRAINING, INTEGER(keep_every, 1, BILLION), FREE},

    {{"sample-prompt", "TEXT", "make a sample from this before and after training, for the report", sampling, .repeats = true},
     TRAINING, LIST(sample_prompts), FREE},
    {{"sample-every", "N", "also sample after every N updates", sampling},
     TRAINING, INTEGER(sample_every, 1, BILLION), FREE},
    {{"sample-tokens", "N", "the longest sample; each token costs a pass over the weights", sampling, "64"},
     TRAINING, INTEGER(sample_tokens, 1, 4096), FREE, FOR_TEXT},
    {{"max-new-tokens", "N", "stop after this many tokens", sampling, "256"},
     RUNNING, INTEGER(max_new_tokens, 1, BILLION), FOR_TEXT},
    {{"temperature", "T", "0 always takes the likeliest token; GRPO takes 1 unless told", sampling, "0.7"},
     TRAINING | GENERATE, REAL(temperature, 0, 100), FOR_TEXT},
    {{"top-p", "P", "sample only from the likeliest tokens that together have this probability", sampling, "1"},
     GENERATE, REAL(top_p, 0, 1), .above_minimum = true, FOR_TEXT},

    {{"metric", "exact|number|regex|json", "score greedy answers: 1 for one that is the record's answer, ends in its "
                                           "number, matches it, or holds its JSON; in a run, the held-out score "
                                           "then decides the best", rewards},
     BATCHING, CHOICE(metric), FREE, FOR_TEXT},
    {{"no-base", NULL, "score the adapter only, and not the model without it too", rewards},
     EVAL, FLAG(no_base), FOR_TEXT},
    {{"reward", "exact|number|regex|json", "GRPO's reward, by the same rules", rewards},
     TRAINING, CHOICE(reward), FOR_TEXT},
    {{"reward-command", "PROGRAM", "instead, a program that reads a JSON line for each completion, and answers one", rewards},
     BATCHING, TEXT(reward_command), FREE, FOR_TEXT},
    {{"reward-timeout", "SECONDS", "how long one of its answers may take", rewards, "300"},
     BATCHING, REAL(reward_timeout, 0, MILLION), .above_minimum = true, FREE, FOR_TEXT},
    {{"group-size", "N", "completions that are sampled for each prompt, and compared", rewards, "8"},
     TRAINING, INTEGER(group_size, 2, 4096), FOR_TEXT},
    {{"loss-norm", "dapo|dr-grpo", "divide by the tokens sampled; or by the most there could be, with unscaled advantages",
      rewards, "dapo"},
     TRAINING, CHOICE(loss_norm), FOR_TEXT},
    {{"reuse", "N", "optimizer steps that an update makes on its completions", rewards, "1"},
     TRAINING, INTEGER(reuse, 1, 64), FOR_TEXT},
    {{"clip", "X", "in those steps, a token's probability ratio is clipped to within X of 1", rewards, "0.2"},
     TRAINING, REAL(clip, 0, 1), .above_minimum = true, FOR_TEXT},

    {{"resolution", "LIST", "images are trained at about N x N pixels, in their own shapes, for each N of a list such as "
                            "512,768; they are generated at the first", images, "512"},
     READING | GENERATE, TEXT(resolution_text), FOR_IMAGES},
    {{"caption", "TEXT", "the caption of an image that has none", images},
     READING, TEXT(caption), FOR_IMAGES},
    {{"trigger", "WORD", "takes the place of [trigger] in captions and prompts, and goes before a caption that lacks it", images},
     READING | GENERATE, TEXT(trigger), .may_be_empty = true, FOR_IMAGES},
    {{"repeats", "LIST", "how often an epoch has the images of each --data, as in 10,1 (default: as folders named like "
                         "10_dog say)", images},
     TRAINING | INSPECT, TEXT(repeats_text), FOR_IMAGES},
    {{"reg-data", "DIR", "regularisation images, which fill half of each epoch however many they are", images, .repeats = true},
     TRAINING | INSPECT, LIST(reg_data), PATH, FOR_IMAGES},
    {{"reg-weight", "X", "the factor on their loss", images, "1"},
     TRAINING, REAL(reg_weight, 0, 1000), .above_minimum = true, FOR_IMAGES},
    {{"caption-variants", NULL, "each line of a caption is a caption of its own, and one is drawn each time", images},
     READING, FLAG(caption_variants), FOR_IMAGES},
    {{"shuffle-tags", "N", "draw from up to N orders of a caption's tags, which lie between commas", images},
     TRAINING | INSPECT, INTEGER(shuffle_tags, 2, 256), FOR_IMAGES},
    {{"keep-tags", "N", "so many tags stay at the front", images, "1"},
     TRAINING | INSPECT, INTEGER(keep_tags, 0, 1000), FOR_IMAGES},
    {{"flip", NULL, "mirror each image half of the time", images},
     TRAINING, FLAG(flip), FOR_IMAGES},
    {{"control", "DIR", "for edits: the images that --data's are made from, under the same names; in generate, the "
                        "file to edit", images, .repeats = true},
     READING | GENERATE, LIST(controls), PATH, FOR_IMAGES},
    {{"eval-control", "DIR", "the same for --eval-data", images, .repeats = true},
     TRAINING, LIST(eval_controls), PATH, FOR_IMAGES},
    {{"sample-control", "FILE", "the image that a --sample-prompt edits: one for all, or as many for each", images, .repeats = true},
     TRAINING, LIST(sample_controls), PATH, FOR_IMAGES},
    {{"caption-dropout", "P", "the share of images that are trained with an empty caption", images, "0.05"},
     TRAINING, REAL(caption_dropout, 0, 1), FOR_IMAGES},
    {{"timesteps", "logit-normal|uniform", "the distribution of training's noise levels, before their shift; Qwen-Image 2.1 takes uniform unless told", images,
      "logit-normal"},
     BATCHING, CHOICE(timesteps), FOR_IMAGES},
    {{"timestep-shift", "X", "above 1 trains on more noise; dynamic is the scheduler's shift for each image's size "
                             "(default: dynamic for FLUX.2 and Qwen-Image 2.1, and else 1)", images},
     BATCHING, TEXT(timestep_shift_text), FOR_IMAGES, .in_first_image_runs = "dynamic"},
    {{"ema", "DECAY", "save and sample a moving average of the LoRA, as with 0.99; 0 is off", images, "0"},
     TRAINING, REAL(ema, 0, 1), .below_most = true, FOR_IMAGES},
    {{"transformer", "FILE", "a single-file checkpoint to use in place of the pipeline's transformer", images},
     RUNNING | INSPECT, TEXT(transformer), PATH, FOR_IMAGES},
    {{"text-encoder", "FILE", "a single file to use in place of the pipeline's text encoder", images},
     RUNNING | INSPECT, TEXT(text_encoder), PATH, FOR_IMAGES},
    {{"vae", "FILE", "a single file to use in place of the pipeline's VAE; with all three, --model is not needed", images},
     RUNNING | INSPECT, TEXT(vae), PATH, FOR_IMAGES},
    {{"strength", "X", "multiplies the change that --adapter makes", images, "1"},
     GENERATE, REAL(strength, -100, 100), FOR_IMAGES},
    {{"training-adapter", "FILE", "a frozen LoRA that undoes a Turbo model's distillation in training; it is not saved, and is off in samples", images},
     TRAINING | EVAL, TEXT(training_adapter), PATH, FOR_IMAGES},
    {{"width", "N", "of a generated image, in place of --resolution", images},
     TRAINING | GENERATE, INTEGER(width, 1, 8192), FREE, FOR_IMAGES},
    {{"height", "N", "of a generated image, in place of --resolution", images},
     TRAINING | GENERATE, INTEGER(height, 1, 8192), FREE, FOR_IMAGES},
    {{"denoising-steps", "N", "steps that generate an image (default: the model's own)", images},
     TRAINING | GENERATE, INTEGER(denoising_steps, 1, 1000), FREE, FOR_IMAGES},
    {{"guidance", "X", "the scale of classifier-free guidance (CFG); 1 turns it off (default: the model's own)",
      images},
     TRAINING | GENERATE, REAL(guidance, 1, 100), FREE, .negative_if_absent = true, FOR_IMAGES},
    {{"negative-prompt", "TEXT", "what guidance steers away from", images},
     TRAINING | GENERATE, TEXT(negative_prompt), FREE, FOR_IMAGES},

    {{"memory", "SIZE", "a hard cap on RAM, such as 512M or 1.5G (default: most of what is free)", memory},
     RUNNING | EXPORT, SIZE(memory), FREE},
    {{"device-memory", "SIZE", "a cap on the VRAM that the run takes (default: what is free, less a reserve)",
      memory},
     RUNNING, SIZE(device_memory), FREE},
    {{"offload", "auto|none|simplex|duplex", "simplex streams weights one way; duplex also writes them back",
      memory, "auto"},
     RUNNING, CHOICE(offload), FREE},
    {{"offload-fraction", "F", "the share of blocks that is streamed "
                               "(default: the least that fits; all if simplex or duplex is named)", memory},
     RUNNING, REAL(offload_fraction, 0, 1), FREE, .negative_if_absent = true},
    {{"quantize", "none|fp8|int8|nf4", "how frozen weights are stored; nf4 is QLoRA", memory, "none"},
     RUNNING, CHOICE(quantize)},
    {{"scratch", "DIR", "where spills and caches go (default: ~/.cache/oneway)", memory},
     MODELLING, TEXT(scratch), PATH},

    {{"device", "NAME", "cpu, cuda or cuda:N (default: an NVIDIA GPU if there is one)", compute},
     RUNNING, TEXT(device), FREE},
    {{"gpu", "h100|a100|rtx5090|rtx4090|rtx3060|t4", "plan for that card, which this machine need not have", compute},
     PLAN, CHOICE(gpu)},
    {{"threads", "N", "threads that compute (default: one for each physical core)", compute},
     MODELLING | DOCTOR, INTEGER(threads, 1, 1024), FREE},
    {{"attention", "auto|math|flash|cudnn", "the back end; a named one is obeyed or refused", compute, "auto"},
     RUNNING | DOCTOR, CHOICE(attention)},
    {{"precision", "auto|f32|bf16|int8|fp8|f16", "mixed precision for large products; auto never picks 8 bits", compute, "auto"},
     RUNNING, CHOICE(precision)},
    {{"no-share-prefix", NULL, "compute a prefix that records share once for each of them", compute},
     BATCHING, FLAG(no_share_prefix), FOR_TEXT},
    {{"seed", "N", "what every random number derives from", compute, "0"},
     TRAINING | GENERATE, INTEGER(seed, 0, INT64_MAX)},
};
// clang-format on

const size_t ow_option_count = OW_COUNT(ow_option_table);
_Static_assert(OW_COUNT(ow_option_table) <= 8 * sizeof((ow_options){0}.given), "`given` needs a bit for each option");

const ow_option *ow_option_find(const char *name) {
    for (size_t i = 0; i < ow_option_count; i++)
        if (strcmp(ow_option_table[i].info.name, name) == 0)
            return &ow_option_table[i];
    return NULL;
}
