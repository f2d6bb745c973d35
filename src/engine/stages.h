// The parts of ow_layout_make, in the order in which it calls them. False means that memory ran out.
#pragma once

#include "engine/layout.h"

// Whether the value is resident, given that it is no activation.
bool ow_stays_resident(const ow_job *job, const ow_choices *choices, const ow_value *value);

// Cuts the nodes into stages and their matrices into slices, and notes each value's first and last use.
bool ow_cut_stages(ow_layout *layout);
// Gives every value its place.
bool ow_place_values(ow_layout *layout);
// Lists what each stage streams.
bool ow_list_uses(ow_layout *layout);
// Sets the costs and the rings' sizes. Returns the workspace that the neediest operation takes.
size_t ow_add_up_stages(ow_layout *layout);
