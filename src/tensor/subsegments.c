#include "tensor/subsegments.h"

// The part that ends with the segment's last key.
static int32_t last_part_of(const ow_segment *segment, const ow_segment *parts, int32_t count) {
    int32_t index = count - 1;
    while (index >= 0 && parts[index].first_key + parts[index].keys != segment->first_key + segment->keys)
        index--;
    return index;
}

void ow_cut_at_images(ow_pack *pack, const float *is_text, ow_segment *parts) {
    int32_t count = 0;
    for (const ow_segment *whole = pack->segments; whole < pack->segments + pack->segment_count; whole++) {
        const int32_t end = whole->first_row + whole->rows;
        ow_segment part = *whole;
        part.keys -= whole->rows; // those of a cache
        part.parent = whole->parent < 0 ? -1 : last_part_of(&pack->segments[whole->parent], parts, count);
        do {
            part.causal = part.first_row == end || is_text[part.first_row] != 0;
            for (part.rows = 0;
                 part.first_row + part.rows < end && (is_text[part.first_row + part.rows] != 0) == part.causal;)
                part.rows++;
            part.keys += part.rows;
            parts[count] = part;
            part.first_row += part.rows;
            part.first_key += part.keys;
            part.first_position += part.keys;
            part.keys = 0;
            part.parent = count++;
        } while (part.first_row < end);
    }
    pack->subsegments = parts;
    pack->subsegment_count = count;
}
