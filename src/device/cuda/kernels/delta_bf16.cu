// The gated delta rule on tensor cores. delta_bf16.h gives the plan.
#include "device/cuda/kernels/prelude.cuh"

#if OW_HAS_AMPERE
#include "device/cuda/kernels/delta_tiles.cuh"

#define DELTA_KERNEL(name) OW_LARGE_KERNEL(name, ow_delta_batch, OW_DELTA_BF16_THREADS)

namespace {

enum { CHUNK = OW_DELTA_CHUNK, HEAD_TILES = OW_DELTA_HEAD_TILES };

// There is none if `rows` is not positive.
struct chunk {
    int slot, first_row, rows;
};

OW_DEVICE int first_slot(const ow_delta_batch &args, int segment) {
    return ow_first_slot(segment, args.segments[segment].first_row - args.first_row, CHUNK);
}

OW_DEVICE chunk chunk_of(const ow_segment &segment, int first_slot, int index) {
    return {first_slot + index, segment.first_row + index * CHUNK, OW_MIN(segment.rows - index * CHUNK, (int)CHUNK)};
}

OW_DEVICE chunk chunk_in_slot(const ow_delta_batch &args, int slot) {
    const int segment = segment_of_slot(slot, args.segment_count, [&](int i) { return first_slot(args, i); });
    return chunk_of(args.segments[segment], first_slot(args, segment), slot - first_slot(args, segment));
}

// Heads are counted in the operation, not in the batch.
OW_DEVICE ow_delta_units &units_of(const ow_delta_batch &args, int slot, int key_head) {
    return args.units[(int64_t)slot * args.key_heads + key_head - args.first_key_head];
}

OW_DEVICE ow_delta_head &head_of(const ow_delta_batch &args, int slot, int head) {
    const int64_t index = ((int64_t)slot * args.key_heads - args.first_key_head) * args.in.group + head;
    return *(ow_delta_head *)(args.heads + index * args.head_bytes);
}

OW_DEVICE int first_col_of_units(const ow_delta_inputs &in, int key_head, bool of_keys) {
    return of_keys ? ow_delta_key_col(&in, key_head * in.group) : ow_delta_query_col(&in, key_head * in.group);
}

// A lane gives its row's decay, and gets its column of D, as use(i, D[i][lane], a[i]).
template <class F> OW_DEVICE void each_decay(float own, F use) {
    float from_own = 0, from_start = 1;
    FOR_UNROLLED(i, CHUNK) {
        const float decay = shuffle(own, i);
        from_own = i == lane() ? 1 : from_own * decay;
        use(i, from_own, from_start *= decay);
    }
}

// The warp's slab of the units, times the keys.
OW_DEVICE void make_dots(tile (&dots)[2], const ow_bf16_tile (&units)[4][HEAD_TILES]) {
    dots[0] = dots[1] = {};
    FOR_UNROLLED(keys, HEAD_TILES) {
        const factor own = load(units[warp_in_block()][keys]);
        FOR_UNROLLED(j, 2) add_product(dots[j], own, load(units[j][keys]));
    }
}

// ---- Prepare ----

// Four threads have one of a chunk's rows in one head, and each has every fourth octet.
struct head_row {
    octet octets[HEAD_TILES / 2];

    static OW_DEVICE int row() {
        return (int)threadIdx.x / 4;
    }
    static OW_DEVICE int col(int n) {
        return (4 * n + lane() % 4) * OW_OCTET;
    }
    OW_DEVICE head_row(const ow_tensor &from, const chunk &c, int first_col, int size) {
        fetched_octet fetched[HEAD_TILES / 2];
        FOR_UNROLLED(n, HEAD_TILES / 2) {
            fetched[n] =
                fetch_octet(from, c.first_row + row(), first_col + col(n), row() < c.rows ? first_col + size : 0);
        }
        FOR_UNROLLED(n, HEAD_TILES / 2) octets[n] = fetched[n].widened();
    }
};

OW_DEVICE void prepare_units(const ow_delta_batch &args, const chunk &c, int key_head,
                             ow_delta_prepare_memory &memory) {
    ow_delta_units &to = units_of(args, c.slot, key_head);
    OW_NO_UNROLL
    for (int row = head_row::row(); row < 2 * CHUNK; row += CHUNK) {
        head_row raw(args.in.qkv, c, first_col_of_units(args.in, key_head, row < CHUNK), args.in.key_size);
        float squares = 0;
        FOR_UNROLLED(n, HEAD_TILES / 2) FOR_OCTET(i) squares = fmaf(raw.octets[n][i], raw.octets[n][i], squares);
        const float inverse = to.inverse_length[row] = 1 / sqrtf(row_sum(squares) + OW_DELTA_EPSILON);
        FOR_UNROLLED(n, HEAD_TILES / 2) {
            const int col = head_row::col(n);
            FOR_OCTET(i) raw.octets[n][i] *= inverse;
            octet_in(to.units[row / 16][col / 16], row, col) = octet_in(memory.units[row / 16][col / 16], row, col) =
                bf16_octet(raw.octets[n]);
        }
    }
}

OW_DEVICE void prepare_values(const ow_delta_batch &args, const chunk &c, int head) {
    const int size = args.in.value_size, row = head_row::row();
    ow_delta_head &own = head_of(args, c.slot, head);
    OW_NO_UNROLL
    for (int is_gradient = 0; is_gradient <= (args.op.kind == OW_OP_DELTA_BACK); is_gradient++) {
        const head_row values(is_gradient ? args.op.operand[OW_DELTA_BACK_DO] : args.in.qkv, c,
                              is_gradient ? head * size : ow_delta_value_col(&args.in, head), size);
        ow_delta_values &to = is_gradient ? own.pulls[1] : own.values;
        FOR_UNROLLED(n, HEAD_TILES / 2) {
            octet_in(to[head_row::col(n) / 16][row / 16], row, head_row::col(n)) = bf16_octet(values.octets[n]);
        }
    }
}

// A lane's column of a lower triangle becomes a row of its transpose.
OW_DEVICE void store_column(ow_bf16_tile (&to)[3], const octet (&column)[CHUNK / OW_OCTET]) {
    FOR_UNROLLED(n, CHUNK / OW_OCTET) {
        if (n / 2 >= lane() / 16)
            octet_in(to[lane() / 16 + n / 2], lane(), n * OW_OCTET) = bf16_octet(column[n]);
    }
}

// A warp's work. A lane has a row's gates, and a column of each triangle.
OW_DEVICE void prepare_head(const ow_delta_batch &args, const chunk &c, int head, ow_delta_prepare_memory &memory) {
    const ow_delta_inputs &in = args.in;
    const int j = lane(), row = c.first_row + j;
    const float rate = expf(stored_at(in.a_log, 0, head)), scale = args.op.attributes.scale;
    const float beta = j < c.rows ? ow_sigmoid(at(in.b, row, head)) : 0;
    const float decay = j < c.rows ? expf(ow_delta_log_decay(rate, at(in.a, row, head))) : 1;
    float(&system)[CHUNK][CHUNK] = memory.systems[warp_in_block()];
    ow_delta_head &to = head_of(args, c.slot, head);
    octet column[CHUNK / OW_OCTET];
    float reach = 0, to_end = 0;
    each_decay(decay, [&](int i, float from_own, float from_start) {
        system[i][j] = -from_own * memory.dots[i][j] * beta;
        column[i / OW_OCTET][i % OW_OCTET] = scale * from_own * memory.dots[CHUNK + i][j];
        reach = i == j ? from_start : reach;
        to_end = from_own;
    });
    to.gates.reach[j] = -reach;
    to.gates.reach[CHUNK + j] = scale * reach;
    to.gates.to_end[j] = to_end;
    to.gates.beta[j] = beta;
    to.gates.decay[j] = decay;
    store_column(to.triangles.mix, column);
    sync_warp();
    FOR_UNROLLED(i, CHUNK) {
        float sum = i == j ? 1 : 0;
        FOR_UNROLLED(k, i) sum = fmaf(system[i][k], column[k / OW_OCTET][k % OW_OCTET], sum);
        column[i / OW_OCTET][i % OW_OCTET] = sum;
    }
    store_column(to.triangles.solver, column);
    sync_warp();
}

// ---- Scans. A warp's matrices are transposed: their rows are its 16 values ----

struct scan {
    const ow_delta_batch &args;
    ow_segment segment;
    int head, value_tile;
    tile state[HEAD_TILES];

    // Calls use(element, the state's in `carried`) for those that it has.
    template <class F> OW_DEVICE void each_carried(int operand, bool after, F use) {
        const ow_tensor carried = ow_delta_state(&args.in, &args.op.operand[operand], after, &segment, head);
        if (!carried.data)
            return;
        FOR_UNROLLED(keys, HEAD_TILES) FOR_TILE(n) {
            const int key = 16 * keys + tile::column(n), col = 16 * value_tile + tile::row(n);
            if (key < carried.rows && col < carried.cols)
                use(state[keys][n], at(carried, key, col));
        }
    }

    OW_DEVICE void store_rows(const ow_tensor &to, int first_col, const chunk &c, const tile (&values)[2]) const {
        FOR_UNROLLED(rows, 2) FOR_TILE(n) {
            const int row = 16 * rows + tile::column(n), col = 16 * value_tile + tile::row(n);
            if (row < c.rows && col < args.in.value_size)
                set_value(to, c.first_row + row, first_col + col, values[rows][n]);
        }
    }

    // recalled = (the first so many units times the state)^T. Unless `kept` is null, the state is stored there.
    template <int slabs>
    OW_DEVICE void recall(tile (&recalled)[slabs], const ow_delta_stage &stage,
                          ow_bf16_tile (*kept)[HEAD_TILES]) const {
        FOR_UNROLLED(slab, slabs) recalled[slab] = {};
        FOR_UNROLLED(keys, HEAD_TILES) {
            const factor own = rounded(state[keys]);
            if (kept)
                store(kept[keys][value_tile], own);
            FOR_UNROLLED(slab, slabs) add_product(recalled[slab], own, load(stage.units[slab][keys]));
        }
    }

    // The state decays over the chunk, and gains the first so many units, transposed, times `written`.
    template <int slabs> OW_DEVICE void advance(const factor (&written)[slabs], const ow_delta_stage &stage) {
        const float decay = -stage.gates.reach[CHUNK - 1];
        FOR_UNROLLED(keys, HEAD_TILES) FOR_TILE(n) state[keys][n] *= decay;
        FOR_UNROLLED(slab, slabs) FOR_UNROLLED(keys, HEAD_TILES) {
            add_product(state[keys], written[slab], load_transposed(stage.units[slab][keys]));
        }
    }

    // It makes the outputs; or for backward, keeps S and E.
    template <bool outputs> OW_DEVICE void step(const chunk &c, const ow_delta_stage &stage) {
        const ow_delta_gates &gates = stage.gates;
        ow_delta_head &own = head_of(args, c.slot, head);
        tile recalled[outputs ? 4 : 2], misses[2] = {}, o[2];
        factor written[2], decayed[2];
        recall(recalled, stage, outputs ? nullptr : own.states[0]);
        FOR_UNROLLED(i, 2) {
            tile sums = scaled_by_column(recalled[i], gates.reach + 16 * i);
            const tile values = widened(load_transposed(stage.values[warp_in_block()][i]));
            FOR_TILE(n) sums[n] += values[n];
            // Where keys are alike the solver's terms cancel, so what rounding takes from its input is solved too.
            const factor high = rounded(sums);
            const tile kept = widened(high);
            FOR_TILE(n) sums[n] -= kept[n];
            const factor low = rounded(sums);
            FOR_UNROLLED(later, 2 - i) {
                const factor solver = load_transposed(stage.triangles.solver[2 * i + later]);
                add_product(misses[i + later], high, solver);
                add_product(misses[i + later], low, solver);
            }
            sums = scaled_by_column(misses[i], gates.beta + 16 * i);
            decayed[i] = rounded(scaled_by_column(sums, gates.to_end + 16 * i));
            if constexpr (outputs) {
                written[i] = rounded(sums);
                o[i] = scaled_by_column(recalled[2 + i], gates.reach + CHUNK + 16 * i);
                FOR_UNROLLED(j, i + 1) add_product(o[i], written[j], load_transposed(stage.triangles.mix[j + i]));
            } else {
                store(own.values[value_tile][i], rounded(misses[i]));
            }
        }
        advance(decayed, stage);
        if constexpr (outputs)
            store_rows(args.op.operand[OW_DELTA_O], head * args.in.value_size, c, o);
    }

    // Here `state` is the gradient. dE = N^T beta (r K dS + P^T dO) is that of V too.
    OW_DEVICE void step_back(const chunk &c, const ow_delta_stage &stage) {
        const ow_delta_gates &gates = stage.gates;
        ow_delta_head &own = head_of(args, c.slot, head);
        tile d_written[2], d_misses[2] = {};
        factor d_o[2], unsolved[2], pulls[4];
        recall(d_written, stage, own.states[1]);
        FOR_UNROLLED(i, 2) d_o[i] = load_transposed(stage.values[warp_in_block()][i]);
        FOR_UNROLLED(j, 2) {
            tile sums = scaled_by_column(d_written[j], gates.to_end + 16 * j);
            FOR_UNROLLED(later, 2 - j) add_product(sums, d_o[j + later], load(stage.triangles.mix[2 * j + later]));
            unsolved[j] = rounded(scaled_by_column(sums, gates.beta + 16 * j));
        }
        FOR_UNROLLED(i, 2) {
            FOR_UNROLLED(later, 2 - i) {
                add_product(d_misses[i], unsolved[i + later], load(stage.triangles.solver[2 * i + later]));
            }
            store(own.pulls[0][value_tile][i], rounded(d_misses[i]));
            store(own.pulls[1][value_tile][i], d_o[i]);
            pulls[i] = rounded(scaled_by_column(d_misses[i], gates.reach + 16 * i));
            pulls[2 + i] = rounded(scaled_by_column(widened(d_o[i]), gates.reach + CHUNK + 16 * i));
        }
        advance(pulls, stage);
        store_rows(args.op.operand[OW_DELTA_BACK_DQKV], ow_delta_value_col(&args.in, head), c, d_misses);
    }
};

enum scan_kind { FORWARD, RECOMPUTE, BACKWARD };

// A block has one head of one segment (x), and some of its values (y). The next chunk arrives while one is used.
template <scan_kind kind> OW_DEVICE void run_scan(const ow_delta_batch &args) {
    const int heads = args.key_heads * args.in.group, segment = (int)blockIdx.x / heads;
    const int first_tile = (int)blockIdx.y * OW_DELTA_SCANNED_TILES, slot = first_slot(args, segment);
    scan s = {args, args.segments[segment], args.first_key_head * args.in.group + (int)blockIdx.x % heads,
              first_tile + warp_in_block()};
    const int chunks = (int)ow_ceil_div(s.segment.rows, CHUNK), key_head = s.head / args.in.group;
    ow_delta_stage *const stages = (ow_delta_stage *)shared_memory();
    const auto chunk_at = [&](int turn) {
        return chunk_of(s.segment, slot, kind == BACKWARD ? chunks - 1 - turn : turn);
    };
    const auto fetch_chunk = [&](int turn) {
        ow_delta_stage &to = stages[turn % 2];
        const ow_delta_head &own = head_of(args, chunk_at(turn).slot, s.head);
        fetch<sizeof to.units / (kind == RECOMPUTE ? 2 : 1)>(to.units,
                                                             units_of(args, chunk_at(turn).slot, key_head).units);
        fetch<sizeof to.values>(to.values, (kind == BACKWARD ? own.pulls[1] : own.values)[first_tile]);
        fetch<sizeof to.gates + sizeof to.triangles>(&to.gates, &own.gates);
    };
    if (chunks > 0)
        fetch_chunk(0);
    s.each_carried(kind == FORWARD     ? (int)OW_DELTA_BEFORE
                   : kind == RECOMPUTE ? (int)OW_DELTA_BACK_BEFORE
                                       : (int)OW_DELTA_BACK_D_AFTER,
                   kind == BACKWARD, [](float &own, const float &carried) { own = carried; });
    for (int turn = 0; turn < chunks; turn++) {
        wait_for_fetches();
        if (turn + 1 < chunks)
            fetch_chunk(turn + 1);
        if (s.value_tile >= args.value_tiles)
            continue;
        if constexpr (kind == BACKWARD)
            s.step_back(chunk_at(turn), stages[turn % 2]);
        else
            s.step<kind == FORWARD>(chunk_at(turn), stages[turn % 2]);
    }
    if (kind != RECOMPUTE)
        s.each_carried(kind == FORWARD ? (int)OW_DELTA_AFTER : (int)OW_DELTA_BACK_D_BEFORE, kind == FORWARD,
                       [](const float &own, float &carried) { carried = own; });
}

// ---- Gradients. A warp has a slab of the units: two have keys, and two queries ----

struct gradients {
    const ow_delta_batch &args;
    ow_delta_gradients_memory &memory;
    chunk c;
    tile d_units[HEAD_TILES], d_dots[2]; // summed over the heads that share the units

    static OW_DEVICE bool of_keys() {
        return warp_in_block() < 2;
    }
    static OW_DEVICE int stacked_row(int half) {
        return 16 * warp_in_block() + row_in_slab(half);
    }
    OW_DEVICE factor pulls(int values) const {
        return load_transposed(memory.pulls[warp_in_block() / 2][values][warp_in_block() % 2]);
    }

    OW_DEVICE void fetch_slice(const ow_delta_head &head, int slice) const {
        FOR_UNROLLED(which, 2) {
            fetch<sizeof memory.states[0][0]>(memory.states[slice % 2][which],
                                              head.states[which][slice * OW_DELTA_SLICE_TILES]);
        }
    }

    // Units read S, with the pulls; and keys write to the next S, with E. In place of that, the queries' warps make
    // S dS^T, for its diagonal.
    OW_DEVICE void pull_through_slice(int slice, float (&as_reader)[2], float (&as_writer)[2]) {
        tile read[OW_DELTA_SLICE_TILES] = {}, written[OW_DELTA_SLICE_TILES] = {};
        for (int values = 0; values < args.value_tiles; values++) {
            const factor own = pulls(values), misses = load_transposed(memory.misses[values][warp_in_block() % 2]);
            FOR_UNROLLED(k, OW_DELTA_SLICE_TILES) {
                const factor state = load_transposed(memory.states[slice % 2][0][k][values]);
                factor left;
                FOR_UNROLLED(i, 4) left.words[i] = of_keys() ? misses.words[i] : state.words[i];
                add_product(read[k], own, state);
                add_product(written[k], left, load_transposed(memory.states[slice % 2][1][k][values]));
            }
        }
        FOR_UNROLLED(k, OW_DELTA_SLICE_TILES) {
            const tile units = widened(load(memory.units[warp_in_block()][slice * OW_DELTA_SLICE_TILES + k]));
            FOR_TILE(n) {
                const int half = n / 2 % 2, row = stacked_row(half);
                const float by_reading = memory.gates.reach[row] * read[k][n];
                const float by_writing =
                    of_keys() ? memory.gates.to_end[row] * memory.gates.beta[row] * written[k][n] : 0;
                d_units[slice * OW_DELTA_SLICE_TILES + k][n] += by_reading + by_writing;
                as_reader[half] += units[n] * by_reading;
                as_writer[half] += of_keys()                         ? units[n] * by_writing
                                   : tile::row(n) == tile::column(n) ? written[k][n]
                                                                     : 0;
            }
        }
    }

    // The gradients of M and P are the pulls times U^T. On the keys' diagonal, dE E^T is beta times its gradient.
    OW_DEVICE void pull_through_mix(int head) {
        tile dots[2], pulled[2] = {};
        make_dots(dots, memory.units);
        for (int values = 0; values < args.value_tiles; values++) {
            const factor own = pulls(values);
            FOR_UNROLLED(j, 2) add_product(pulled[j], own, load_transposed(memory.misses[values][j]));
        }
        FOR_UNROLLED(cols, 2) FOR_TILE(n) {
            const int row = stacked_row(n / 2 % 2), i = row % CHUNK, j = 16 * cols + tile::column(n);
            const float beta = memory.gates.beta[j], gain = !of_keys() ? args.op.attributes.scale : j < i ? -1 : 0;
            const float gradient = gain * memory.decays[i][j] * beta * pulled[cols][n];
            d_dots[cols][n] += gradient;
            memory.terms[row][j] = gradient * dots[cols][n];
            if (row == j && j < c.rows)
                at(args.op.operand[OW_DELTA_BACK_DB], c.first_row + j, head) = pulled[cols][n] * (1 - beta);
        }
    }

    // One warp's work. A row's log decay gets the terms of each decay whose range holds it.
    OW_DEVICE void store_decays(int head) const {
        const int t = lane(), row = c.first_row + t;
        float sum = memory.as_writer[t];
        for (int i = CHUNK - 1; i >= 0; i--)
            memory.terms[i][t] = sum += memory.terms[i][t] + memory.terms[CHUNK + i][t];
        sum = -memory.gates.reach[CHUNK - 1] * warp_sum(t < 16 ? memory.as_writer[CHUNK + t] : 0);
        sync_warp();
        for (int j = 0; j < CHUNK; j++)
            sum += j < t ? memory.terms[t][j] : memory.as_reader[j] + memory.as_reader[CHUNK + j];
        if (t >= c.rows)
            return;
        const float rate = expf(stored_at(args.in.a_log, 0, head)), a = at(args.in.a, row, head);
        at(args.op.operand[OW_DELTA_BACK_DA], row, head) = -sum * rate * ow_sigmoid(a);
        if (args.terms.cols)
            at(args.terms, row, head) = sum * ow_delta_log_decay(rate, a);
    }

    OW_DEVICE void add_head(int head) {
        const ow_delta_head &own = head_of(args, c.slot, head);
        const bool has_decays = warp_in_block() == 3;
        float as_reader[2] = {}, as_writer[2] = {};
        fetch<sizeof memory.misses + sizeof memory.pulls>(memory.misses, own.values);
        fetch<sizeof memory.gates>(&memory.gates, &own.gates);
        fetch_slice(own, 0);
        FOR_UNROLLED(slice, HEAD_TILES / OW_DELTA_SLICE_TILES) {
            wait_for_fetches();
            if (slice + 1 < HEAD_TILES / OW_DELTA_SLICE_TILES)
                fetch_slice(own, slice + 1);
            if (slice == 0 && has_decays)
                each_decay(memory.gates.decay[lane()],
                           [&](int i, float decay, float) { memory.decays[i][lane()] = decay; });
            pull_through_slice(slice, as_reader, as_writer);
        }
        FOR_UNROLLED(half, 2) {
            const float reading = row_sum(as_reader[half]), writing = row_sum(as_writer[half]);
            if (lane() % 4 == 0)
                memory.as_reader[stacked_row(half)] = reading, memory.as_writer[stacked_row(half)] = writing;
        }
        pull_through_mix(head);
        __syncthreads();
        if (has_decays)
            store_decays(head);
        __syncthreads();
    }

    // Each dot gives a gradient to both of its factors.
    OW_DEVICE void pull_through_dots() {
        FOR_UNROLLED(j, 2) {
            const factor own = rounded(d_dots[j]);
            store(memory.d_dots[warp_in_block()][j], own);
            FOR_UNROLLED(keys, HEAD_TILES) add_product(d_units[keys], own, load_transposed(memory.units[j][keys]));
        }
        __syncthreads();
        for (int slab = 0; of_keys() && slab < 4; slab++) {
            const factor own = load_transposed(memory.d_dots[slab][warp_in_block()]);
            FOR_UNROLLED(keys, HEAD_TILES) add_product(d_units[keys], own, load_transposed(memory.units[slab][keys]));
        }
    }

    // Through the normalization.
    OW_DEVICE void store_units(int key_head) const {
        float along[2] = {}, inverse_length[2], d_raw[2 * HEAD_TILES][4];
        FOR_UNROLLED(keys, HEAD_TILES) {
            const tile units = widened(load(memory.units[warp_in_block()][keys]));
            FOR_TILE(n) along[n / 2 % 2] = fmaf(units[n], d_units[keys][n], along[n / 2 % 2]);
        }
        FOR_UNROLLED(half, 2) {
            along[half] = row_sum(along[half]);
            inverse_length[half] = units_of(args, c.slot, key_head).inverse_length[stacked_row(half)];
        }
        FOR_UNROLLED(keys, HEAD_TILES) {
            const tile units = widened(load(memory.units[warp_in_block()][keys]));
            FOR_TILE(n) {
                d_raw[2 * keys + n / 4][n % 4] =
                    (d_units[keys][n] - along[n / 2 % 2] * units[n]) * inverse_length[n / 2 % 2];
            }
        }
        const int start = first_col_of_units(args.in, key_head, of_keys());
        each_octet_of(d_raw, [&](int row_of_slab, int col, const octet &values) {
            const int row = warp_in_block() % 2 * 16 + row_of_slab;
            store_octet(args.op.operand[OW_DELTA_BACK_DQKV], c.first_row + row, start + col, values,
                        row < c.rows ? start + args.in.key_size : 0);
        });
    }
};

} // namespace

// This kernel, and the last, have a block for each slot (x) and key head (y).
DELTA_KERNEL(ow_delta_prepare) {
    ow_delta_prepare_memory &memory = *(ow_delta_prepare_memory *)shared_memory();
    const chunk c = chunk_in_slot(args, (int)blockIdx.x);
    const int key_head = args.first_key_head + (int)blockIdx.y, first_head = key_head * args.in.group;
    if (c.rows <= 0)
        return;
    prepare_units(args, c, key_head, memory);
    for (int head = first_head; head < first_head + args.in.group; head++)
        prepare_values(args, c, head);
    __syncthreads();
    tile dots[2];
    make_dots(dots, memory.units);
    FOR_UNROLLED(j, 2)
    FOR_TILE(n) memory.dots[16 * warp_in_block() + tile::row(n)][16 * j + tile::column(n)] = dots[j][n];
    __syncthreads();
    for (int head = first_head + warp_in_block(); head < first_head + args.in.group; head += 4)
        prepare_head(args, c, head, memory);
}

DELTA_KERNEL(ow_delta_scan) {
    run_scan<FORWARD>(args);
}

// Neither direction (z) needs the other.
DELTA_KERNEL(ow_delta_scan_back) {
    if (blockIdx.z == 0)
        run_scan<BACKWARD>(args);
    else
        run_scan<RECOMPUTE>(args);
}

DELTA_KERNEL(ow_delta_gradients) {
    gradients g = {args, *(ow_delta_gradients_memory *)shared_memory(), chunk_in_slot(args, (int)blockIdx.x)};
    const int key_head = args.first_key_head + (int)blockIdx.y;
    if (g.c.rows <= 0)
        return;
    fetch<sizeof g.memory.units>(g.memory.units, units_of(args, g.c.slot, key_head).units);
    for (int head = key_head * args.in.group; head < (key_head + 1) * args.in.group; head++)
        g.add_head(head);
    g.pull_through_dots();
    g.store_units(key_head);
}
#endif
