// Which tiles meet in flash attention, and which pairs within them: the same for every pass and precision.
// No tile spans two segments, so one record's values are never multiplied with another's, not even by zero.
#pragma once

#include "device/cuda/kernels/flash.h"
#include "device/cuda/kernels/fragments.cuh"
#include "op/attention.h"

// A block's residents. There are none if `count` is not positive.
struct home {
    int segment;
    int head, output_head; // they differ only where keys have several shares
    int first_row, count, first_position;
    // In decoding a row has `group` residents, `head` is their key head, and the first row's earliest `skipped` are
    // another block's. Elsewhere these are 1 and 0.
    int group, skipped;

    // Counted from first_row.
    OW_DEVICE int row_of(int resident) const {
        return (skipped + resident) / group;
    }
    OW_DEVICE int head_of(int of_block, int resident) const {
        return of_block * group + (skipped + resident) % group;
    }
};

OW_DEVICE int position_of_first_row(const ow_segment &segment) {
    return segment.first_position + segment.keys - segment.rows;
}

OW_DEVICE int heads_per_kv_head(const ow_flash_arguments &args) {
    return args.input[OW_FLASH_Q].heads / args.input[OW_FLASH_K].heads;
}

// The blocks with most to do come first: under a causal mask, those of late queries and of early keys.
template <ow_flash_pass pass> OW_DEVICE home find_home(const ow_flash_arguments &args, int residents) {
    constexpr bool of_keys = pass == OW_FLASH_DKV, decodes = pass == OW_FLASH_DECODE;
    const int shares = of_keys ? args.shares : 1, group = decodes ? heads_per_kv_head(args) : 1;
    const int heads = args.input[of_keys || decodes ? OW_FLASH_K : OW_FLASH_Q].heads * shares;
    const int turn = args.first_block + (int)blockIdx.x;
    const int block = of_keys ? turn : args.blocks - 1 - turn, slot = block / heads;
    const auto first_row = [&](int i) { return of_keys ? args.segments[i].first_key : args.segments[i].first_row; };
    const auto first_slot = [&](int i) { return ow_first_slot(i, first_row(i) * group, residents); };
    const int index = segment_of_slot(slot, args.segment_count, first_slot);
    const ow_segment &segment = args.segments[index];
    const int before = (slot - first_slot(index)) * residents;
    return {index,
            block % heads / shares,
            block % heads,
            first_row(index) + before / group,
            before < 0 ? 0 : OW_MIN((of_keys ? segment.keys : segment.rows * group) - before, residents),
            (of_keys ? segment.first_position : position_of_first_row(segment)) + before / group,
            group,
            before % group};
}

// The visitors that are still to come from one head of one segment. With both counted from their first, the residents
// of row r meet visitor v if v < count and least <= v - r <= most.
struct visit {
    int segment; // -1 after the last
    int head, first_row, count;
    int least, most;
};

OW_DEVICE void skip_visitors(visit &tile, int count) {
    tile.first_row += count;
    tile.count -= count;
    tile.least -= count;
    tile.most -= count;
}

// Leaves out the visitors that no resident meets, but begins at a multiple of `grain` of them.
template <bool of_keys>
OW_DEVICE visit visit_of(const ow_flash_arguments &args, const home &own, int index, int head, int grain = 1) {
    const int unlimited = 1 << 29;
    const ow_segment &segment = args.segments[index];
    const int nearest = index == own.segment && segment.causal ? 0 : -unlimited; // from a query back to a key
    const int farthest = args.window > 0 ? OW_MIN(args.window - 1, unlimited) : unlimited;
    const int ahead = own.first_position - (of_keys ? position_of_first_row(segment) : segment.first_position);
    visit tile = of_keys ? visit{index, head, segment.first_row, segment.rows, ahead + nearest, ahead + farthest}
                         : visit{index, head, segment.first_key, segment.keys, ahead - farthest, ahead - nearest};
    tile.count = OW_MIN(tile.count, tile.most + own.row_of(own.count - 1) + 1);
    skip_visitors(tile, OW_MAX(tile.least, 0) / grain * grain);
    return tile;
}

OW_DEVICE int heads_per_share(const ow_flash_arguments &args) {
    return heads_per_kv_head(args) / args.shares;
}

// Moves on until there are visitors. Queries meet their segment and its ancestors. Keys meet their segment and its
// descendants, which follow it directly, in each head of their share.
template <bool of_keys> OW_DEVICE void find_visitors(const ow_flash_arguments &args, const home &own, visit &tile) {
    while (tile.count <= 0 && tile.segment >= 0) {
        int index = tile.segment, head = tile.head;
        if (!of_keys) {
            index = args.segments[index].parent;
        } else if (++head == (own.output_head + 1) * heads_per_share(args)) {
            head -= heads_per_share(args);
            index = index + 1 < args.segment_count && args.segments[index + 1].parent >= own.segment ? index + 1 : -1;
        }
        if (index < 0)
            tile.segment = -1;
        else
            tile = visit_of<of_keys>(args, own, index, head);
    }
}

template <bool of_keys> OW_DEVICE visit first_visit(const ow_flash_arguments &args, const home &own) {
    const int head = of_keys ? own.output_head * heads_per_share(args) : own.head / heads_per_kv_head(args);
    visit tile = visit_of<of_keys>(args, own, own.segment, head);
    if (of_keys) // a query always meets itself, but a key of an earlier tile may meet nothing
        find_visitors<of_keys>(args, own, tile);
    return tile;
}

// ---- A warp's matrices are [slab][octet][4] ----

OW_DEVICE int first_resident_of_warp(int slabs) {
    return warp_in_block() * slabs * OW_FLASH_SLAB;
}

// Of elements 2 * half and 2 * half + 1, counted in the block.
OW_DEVICE int resident_of(int slabs, int slab, int half) {
    return first_resident_of_warp(slabs) + slab * OW_FLASH_SLAB + row_in_slab(half);
}

OW_DEVICE int first_row_of_warp(const home &own, int slabs) {
    return own.row_of(first_resident_of_warp(slabs));
}

OW_DEVICE int last_row_of_warp(const home &own, int slabs) {
    return own.row_of(first_resident_of_warp(slabs) + slabs * OW_FLASH_SLAB - 1);
}

#define FOR_ELEMENTS(slabs, octets) FOR_UNROLLED(slab, slabs) FOR_UNROLLED(octet, octets) FOR_UNROLLED(element, 4)

OW_DEVICE bool warp_meets(const home &own, const visit &tile, int slabs, int visitors) {
    return first_resident_of_warp(slabs) < own.count && first_row_of_warp(own, slabs) + tile.least < visitors &&
           last_row_of_warp(own, slabs) + tile.most >= 0;
}

// Pairs that do not meet get a score of minus infinity.
template <int slabs, int octets>
OW_DEVICE void mask(float (&scores)[slabs][octets][4], const home &own, const visit &tile) {
    if (tile.count >= 8 * octets && last_row_of_warp(own, slabs) + tile.least <= 0 &&
        first_row_of_warp(own, slabs) + tile.most >= 8 * octets - 1)
        return;
    FOR_ELEMENTS(slabs, octets) {
        const int row = own.row_of(resident_of(slabs, slab, element / 2)), offset = 8 * octet + element % 2;
        const int from = row + tile.least - column_of(0, 0);
        const int to = OW_MIN(row + tile.most, tile.count - 1) - column_of(0, 0);
        if (offset < from || offset > to)
            scores[slab][octet][element] = -INFINITY;
    }
}

// Likewise for the pairs that BLOCKS hides. A warp has 16 queries and 16 keys, and a lane looks up those of one query.
template <bool of_keys>
OW_DEVICE void mask_blocks(float (&scores)[1][2][4], const ow_flash_arguments &args, const home &own,
                           const visit &tile) {
    const ow_segment &visited = args.segments[tile.segment];
    const int query = lane() % OW_FLASH_SLAB, first = first_resident_of_warp(1);
    const int row = of_keys ? tile.first_row + OW_MIN(query, tile.count - 1)
                            : own.first_row + own.row_of(OW_MIN(first + query, own.count - 1));
    const int first_key =
        of_keys ? own.first_position + first : visited.first_position + tile.first_row - visited.first_key;
    const ow_kept_blocks blocks =
        ow_blocks_of_row(&args.kept_blocks, args.block_size, of_keys ? &visited : args.segments + own.segment, row);
    const float kept = (float)(ow_kept_keys(blocks, first_key) & 0xffff); // what a shuffle takes
    FOR_ELEMENTS(1, 2) {
        const int resident = row_in_slab(element / 2), visitor = column_of(octet, element);
        if (!((int)shuffle(kept, of_keys ? visitor : resident) >> (of_keys ? resident : visitor) & 1))
            scores[slab][octet][element] = -INFINITY;
    }
}
