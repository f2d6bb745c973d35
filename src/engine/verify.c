// Each byte that is written gets a mark of its own, in two places: at its address, and at its place within its value.
// Transfers move the first kind. A read is right if the two agree.
#include "engine/verify.h"

#include "base/range_map.h"
#include "engine/dry_run.h"

// The address spaces, each of 2^58 bytes. In the last three, each value has 2^38. A step writes to STEPPED, since the
// rest of backward must still read the weight as it was.
enum { MEMORY = 1, PINNED, SCRATCH, SOURCES, VALUES, STEPPED };
#define SPACE(number) ((uint64_t)(number) << 58)
#define OF_VALUE(space, id) (SPACE(space) + ((uint64_t)(id) << 38))

enum { MOST_PACKS = 8 }; // the marks take memory for each

typedef struct {
    ow_device device;
    ow_engine *engine;
    ow_range_map marks;
    uint64_t next_mark;
    char files[2]; // their addresses stand for scratch, and for the model's files
    ow_status status;
    ow_error failure;
} checker;

static uint64_t after_steps(const checker *self, ow_id id) {
    const ow_value *value = &self->engine->layout->graph.values[id];
    return OF_VALUE(value->stepped || value->role == OW_STATE ? STEPPED : VALUES, id);
}

static void write_bytes(checker *self, uint64_t address, uint64_t within, uint64_t bytes) {
    ow_range_map_set(&self->marks, address, bytes, self->next_mark);
    ow_range_map_set(&self->marks, within, bytes, self->next_mark);
    self->next_mark += bytes;
}

static bool holds(const checker *self, uint64_t address, uint64_t within, uint64_t bytes) {
    for (uint64_t done = 0, run; done < bytes && !self->marks.failed; done += run) {
        run = bytes - done;
        const uint64_t found = ow_range_map_get(&self->marks, address + done, &run);
        if (!found || found != ow_range_map_get(&self->marks, within + done, &run))
            return false;
    }
    return true;
}

// An operand, or the one that another of the run's experts has in its place.
static void touch(checker *self, const ow_op *op, int operand, int32_t expert, bool writes_outputs) {
    const ow_op_signature *signature = ow_op_signature_of(op->kind);
    const uint32_t outputs = (1U << signature->outputs) - 1;
    const uint32_t updated = op->add | signature->updated | (op->first_row > 0 ? outputs & ~signature->sliced : 0);
    const ow_tensor *tensor = &op->operand[operand];
    const ow_id id = self->engine->parts[operand].value + expert;
    const uint64_t within =
        (op->kind == OW_OP_STEP ? after_steps(self, id) : OF_VALUE(VALUES, id)) + self->engine->parts[operand].offset;
    const int64_t spacing = op->experts.spacing[operand];
    const uint64_t address = (uintptr_t)tensor->data + (uint64_t)(expert * spacing);
    const uint64_t bytes = (uint64_t)(tensor->rows * tensor->stride);
    const bool is_output = outputs >> operand & 1;
    const bool is_idle = spacing ? op->experts.starts[expert] == op->experts.starts[expert + 1]
                                 : op->operand[0].rows == 0 && self->engine->layout->graph.values[id].role == OW_WEIGHT;
    if (!id || (!is_output && (is_idle || (op->kind == OW_OP_EMBED && op->attributes.embed.gathered))))
        return;
    if (writes_outputs && is_output)
        write_bytes(self, address, within, bytes);
    else if ((!is_output || updated >> operand & 1) && !holds(self, address, within, bytes))
        self->status = ow_fail(&self->failure, "%s would find other bytes than its operand %d, which is value %d",
                               signature->name, operand, id);
}

// Inputs are checked again after the outputs are written, since the two may not overlap unless they are one value.
static void run(ow_device *device, const ow_op *op, void *workspace) {
    checker *self = (checker *)device;
    const ow_engine *engine = self->engine;
    ow_range_map_set(&self->marks, (uintptr_t)workspace,
                     engine->layout->packs_offset - engine->layout->workspace_offset, 0);
    for (int turn = 0; turn < 2; turn++)
        for (int i = 0; i < ow_op_signature_of(op->kind)->operands; i++)
            for (int32_t e = 0; e < (op->experts.spacing[i] ? op->experts.count : 1) && self->status == OW_OK; e++)
                touch(self, op, i, e, turn == 1);
}

static void copy(ow_device *device, ow_queue queue, const ow_transfer *transfer) {
    checker *self = (checker *)device;
    const uint64_t in_file = ((char *)transfer->file == self->files ? SPACE(SCRATCH) : 0) + transfer->offset;
    const uint64_t to = transfer->kind == OW_TO_FILE ? in_file : (uintptr_t)transfer->to;
    const uint64_t from = transfer->kind == OW_FROM_FILE ? in_file : (uintptr_t)transfer->from;
    const bool whole_pages =
        transfer->kind == OW_TO_FILE || (transfer->kind == OW_FROM_FILE && !ow_has_own_memory(device));
    (void)queue;
    if (transfer->kind == OW_GATHER)
        ow_range_map_set(&self->marks, to, transfer->bytes * (size_t)transfer->row_count, 0);
    if (transfer->kind == OW_GATHER || from < SPACE(MEMORY) || to < SPACE(MEMORY)) // or the host's own arrays
        return;
    const uint64_t bytes = whole_pages ? ow_round_up(transfer->bytes, OW_PAGE) : transfer->bytes;
    for (uint64_t done = 0, run; done < bytes; done += run) {
        run = bytes - done;
        const uint64_t mark = ow_range_map_get(&self->marks, from + done, &run);
        ow_range_map_set(&self->marks, to + done, run, mark);
    }
}

static uint64_t address_of_home(const checker *self, const ow_home *home) {
    if (home->resident)
        return (uintptr_t)home->resident;
    return (!home->file ? SPACE(PINNED) : (char *)home->file == self->files ? SPACE(SCRATCH) : 0) + home->offset;
}

// Of what is there before an update, and must still be there after it: weights, state, and all that the host touches.
static uint64_t lasting_bytes(const ow_layout *layout, ow_id id) {
    const ow_value *value = &layout->graph.values[id];
    const ow_place *place = &layout->places[id];
    if (place->where == OW_NOWHERE || (!value->shared && (ow_is_activation(value) || value->role == OW_GRADIENT)))
        return 0;
    const ow_row_counts rows = ow_cuts_at(layout, place->first_node)->group;
    return ow_is_activation(value) ? (uint64_t)(ow_rows_of(value, rows) * place->stride) : ow_value_bytes(value);
}

static ow_status check(checker *self, ow_error *error) {
    ow_engine *engine = self->engine;
    const ow_layout *layout = engine->layout;
    for (ow_id id = 1; (size_t)id < layout->graph.value_count; id++) {
        ow_home *home = &engine->homes[id];
        const uint64_t in_source = OF_VALUE(SOURCES, id) + home->offset % OW_PAGE;
        if (layout->places[id].where == OW_IN_SOURCE)
            *home = (ow_home){NULL, (ow_file *)&self->files[1], in_source, in_source};
        else if (layout->places[id].where == OW_IN_SCRATCH)
            home->file = (ow_file *)self->files;
        ow_range_map_set(&self->marks, after_steps(self, id), lasting_bytes(layout, id), self->next_mark);
        write_bytes(self, address_of_home(self, home), OF_VALUE(VALUES, id), lasting_bytes(layout, id));
    }
    OW_TRY(ow_dry_run_on(engine, MOST_PACKS, &(ow_dry_run){0}, error));
    for (ow_id id = 1; (size_t)id < layout->graph.value_count && self->status == OW_OK; id++)
        if (!holds(self, address_of_home(self, &engine->homes[id]), after_steps(self, id), lasting_bytes(layout, id)))
            self->status = ow_fail(&self->failure, "value %d would not be in its home after an update", id);
    if (self->status != OW_OK)
        return ow_fail(
            error,
            "the schedule is wrong, which is a fault of oneway's: %s; please report it, and try another --memory",
            self->failure.message);
    return self->marks.failed ? ow_out_of_memory(error) : OW_OK;
}

// ---- The rest of a device that does all its work at once ----

static void *allocate(ow_device *device, ow_memory_kind kind, size_t bytes) {
    (void)device, (void)bytes;
    return (void *)(uintptr_t)SPACE(kind == OW_PINNED_MEMORY ? PINNED : MEMORY); // NOLINT(performance-no-int-to-ptr)
}

static void release(ow_device *device, ow_memory_kind kind, void *memory, size_t bytes) {
    (void)device, (void)kind, (void)memory, (void)bytes;
}

static void load_packs(ow_device *device, const ow_pack *packs, int32_t count, void *memory) {
    (void)device, (void)packs, (void)count, (void)memory;
}

static ow_event record(ow_device *device, ow_queue queue) {
    (void)device;
    return (ow_event){queue, 0};
}

static void wait_for(ow_device *device, ow_queue queue, ow_event event) {
    (void)device, (void)queue, (void)event;
}

static bool is_ready(ow_device *device, double seconds) {
    (void)device, (void)seconds;
    return true;
}

static void abandon(ow_device *device) {
    (void)device;
}

static ow_status finish(ow_device *device, ow_error *error) {
    (void)device, (void)error;
    return OW_OK;
}

ow_status ow_layout_verify(const ow_layout *layout, const ow_callbacks *report, ow_error *error) {
    static const ow_data_sheet no_card;
    checker self = {{.data_sheet = &no_card,
                     .free_bytes = layout->job.device->free_bytes,
                     .allocate = allocate,
                     .release = release,
                     .load_packs = load_packs,
                     .run = run,
                     .copy = copy,
                     .record = record,
                     .wait = wait_for,
                     .await_room = is_ready,
                     .drain = is_ready,
                     .abandon = abandon,
                     .finish = finish},
                    .next_mark = 1};
    ow_layout checked = *layout;
    checked.job.device = &self.device;
    OW_TRY(ow_engine_open(&checked, NULL, report, &self.engine, error));
    const ow_status status = check(&self, error);
    ow_engine_close(self.engine);
    ow_range_map_free(&self.marks);
    return status;
}
