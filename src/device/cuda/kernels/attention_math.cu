// Textbook attention's softmax, between the products. A warp has one row of scores.
#include "device/cuda/kernels/attention_math.h"
#include "device/cuda/kernels/rows.cuh"
#include "op/attention.h"

// Caps the row's scores, and makes those of hidden keys -inf. A lane touches only its own columns.
OW_DEVICE void cap_and_mask(const ow_math_arguments &args, int row) {
    const ow_segment *own = args.segments + args.segment, *source = own;
    const float cap = args.attributes.attention.soft_cap;
    for (int col = lane(), start = 0; col < args.scores.cols; col += OW_WARP) {
        for (; col >= start + source->keys; source = args.segments + source->parent)
            start += source->keys;
        const ow_key_range visible = ow_visible_keys(args.attributes.attention.window, own, row, source);
        float &score = at(args.scores, row, col);
        const bool seen =
            col - start >= visible.first && col - start < visible.end &&
            (!args.blocks.cols ||
             ow_kept_keys(ow_blocks_of_row(&args.blocks, args.attributes.attention.block, own, own->first_row + row),
                          source->first_position + col - start) &
                 1);
        score = !seen ? -INFINITY : cap == 0 ? score : cap * tanhf(score / cap);
    }
}

OW_KERNEL(ow_math_softmax, ow_math_arguments, OW_ROW_THREADS) {
    if (warp_number() >= args.scores.rows)
        return;
    const int row = (int)warp_number();
    cap_and_mask(args, row);
    float largest = -INFINITY, sum = 0;
    for (int col = lane(); col < args.scores.cols; col += OW_WARP)
        largest = fmaxf(largest, at(args.scores, row, col));
    largest = warp_max(largest);
    for (int col = lane(); col < args.scores.cols; col += OW_WARP)
        sum += at(args.scores, row, col) = expf(at(args.scores, row, col) - largest);
    sum = warp_sum(sum);
    for (int col = lane(); col < args.scores.cols; col += OW_WARP)
        at(args.scores, row, col) /= sum;
    if (lane() == 0)
        at(args.lse, row, 0) = largest + logf(sum);
}

// Turns scores into weights, and the weights' gradient into that of the scores before their cap.
OW_LARGE_KERNEL(ow_math_softmax_back, ow_math_arguments, OW_ROW_THREADS) {
    if (warp_number() >= args.scores.rows)
        return;
    const int row = (int)warp_number();
    const float cap = args.attributes.attention.soft_cap;
    cap_and_mask(args, row);
    float mean = 0;
    for (int col = lane(); col < args.o.cols; col += OW_WARP)
        mean += value_at(args.o, row, col) * value_at(args.d_o, row, col);
    mean = warp_sum(mean);
    for (int col = lane(); col < args.scores.cols; col += OW_WARP) {
        const float score = at(args.scores, row, col), weight = expf(score - at(args.lse, row, 0));
        const float slope = cap == 0 ? 1 : fmaxf(1 - (score / cap) * (score / cap), 0);
        at(args.scores, row, col) = weight;
        at(args.d_scores, row, col) = weight * slope * (at(args.d_scores, row, col) - mean);
    }
}
